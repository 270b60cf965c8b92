package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// metByDesign are the settings that need no code to hold, whatever their value.
var metByDesign = map[string]string{
	"file.delete.delay.ms": "a file stays for as long as it is read",
	"ssl.keystore.type":    "a store's content says what it is",
	"ssl.truststore.type":  "a store's content says what it is",
}

func TestEverySettingIsReadByTheProduct(t *testing.T) {
	var own, rest strings.Builder
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if filepath.Base(filepath.Dir(path)) == "config" {
			own.Write(text)
		} else {
			rest.Write(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, definitions := range table {
		for name, d := range definitions {
			declared := regexp.MustCompile(`(\w+) += \w+\((?:Group, )?"` + regexp.QuoteMeta(name) + `"`).FindStringSubmatch(own.String())
			// The others are parents and limits, which act through the setting that declares them.
			if declared == nil || d.inert || metByDesign[name] != "" {
				continue
			}
			if key := declared[1]; !strings.Contains(rest.String(), "config."+key) && !strings.Contains(own.String(), key+".Get(") {
				t.Errorf("nothing reads %s", name)
			}
		}
	}
}

func TestNoBrokerSettingOfKafkasCanBeAlteredInVain(t *testing.T) {
	for line := range strings.Lines(kafkaNames) {
		name := strings.Fields(line)[0]
		if d := table[Broker][name]; d != nil && (!d.inert || d == logDirsThrottle.def) {
			continue
		}
		for _, source := range []Source{ClusterDefault, BrokerOverride} {
			if _, err := Alter(source, nil, []Change{{Name: name, Value: new("4")}}, nil); err == nil {
				t.Errorf("%s is accepted as %s", name, source)
			}
		}
	}
}
