package config

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

func loadFile(t *testing.T, text string, s Sources) (*Node, error) {
	t.Helper()
	s.File = filepath.Join(t.TempDir(), "server.properties")
	if err := os.WriteFile(s.File, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(s)
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

func TestEverySpellingGivesTheSameSettings(t *testing.T) {
	const plain = "node.id=7\nlisteners=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2\nlog.dirs=/data/café\nlog.retention.hours=2\n"
	for name, spelling := range map[string]struct {
		file string
		Sources
	}{
		"plain":                        {file: plain},
		"CRLF":                         {file: strings.ReplaceAll(plain, "\n", "\r\n")},
		"CR":                           {file: strings.ReplaceAll(plain, "\n", "\r")},
		"byte-order mark":              {file: "\ufeff" + plain},
		"UTF-16 LE":                    {file: inUTF16(plain, binary.LittleEndian)},
		"UTF-16 BE":                    {file: inUTF16(plain, binary.BigEndian)},
		"Latin-1 comment":              {file: "# caf\xe9\n" + plain},
		"upper-case keys":              {file: strings.NewReplacer("node.id", "NODE.ID", "log.dirs", "Log.Dirs").Replace(plain)},
		"continued key":                {file: strings.ReplaceAll(plain, "log.dirs", "log.di\\\n  rs")},
		"continued into an empty line": {file: strings.ReplaceAll(plain, "\n", "\\\n \n")},
		"the same with CRLF":           {file: strings.ReplaceAll(plain, "\n", "\\\r\n\r\n")},
		"the same with CR":             {file: strings.ReplaceAll(plain, "\n", "\\\r\r")},
		"escapes":                      {file: strings.NewReplacer("é", `\u00e9`, ":", `\:`).Replace(plain)},
		"colons":                       {file: strings.ReplaceAll(plain, "=", ": ")},
		"spaces alone":                 {file: strings.ReplaceAll(plain, "=", " ")},
		"padded":                       {file: strings.NewReplacer("=", " \t= ", "\n", " \t\n  ", ",", " , ").Replace(plain)},
		"continuation":                 {file: strings.ReplaceAll(plain, ",", ",\\\n    ")},
		"continuation CR":              {file: strings.NewReplacer(",", ",\\\r\n\t", "\n", "\r\n").Replace(plain)},
		"dangling slash":               {file: strings.TrimSpace(plain) + `\`},
		"comments":                     {file: "# node.id=1 \\\n! node.id=2\n\n" + plain},
		"last one wins":                {file: "node.id=1\n" + plain},
		"lower-case names":             {file: strings.ReplaceAll(plain, "PLAINTEXT", "plaintext")},
		"older names":                  {file: strings.NewReplacer("node.id", "broker.id", "log.dirs", "log.dir", "hours=2", "minutes=120").Replace(plain)},
		"variables over the file": {strings.ReplaceAll(plain, "=7", "=1"), Sources{
			Environment: []string{"KAFKA_NODE_ID=7", "KAFKA_HEAP_OPTS=-Xmx1G", "KAFKA_PORT=tcp://10.0.0.1:9092", "PATH=/bin"},
		}},
		"flags over variables": {plain, Sources{Environment: []string{"KAFKA_NODE_ID=1"}, Flags: map[string]string{"node.id": "7"}}},
		"--listen": {
			strings.ReplaceAll(plain, ":1,", ":9,") + "advertised.listeners=PLAINTEXT://old:9", Sources{Listen: "127.0.0.1:1"},
		},
	} {
		n, err := loadFile(t, spelling.file, spelling.Sources)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		client, quorum := Endpoint{"127.0.0.1", 1}, Endpoint{"127.0.0.1", 2}
		want := &Node{
			ID: 7, DataDir: "/data/café", IsBroker: true, IsController: true, InterBroker: "PLAINTEXT", ControllerListener: "CONTROLLER",
			Listeners: []Listener{{"PLAINTEXT", Plaintext, client, client, false}, {"CONTROLLER", Plaintext, quorum, quorum, true}},
			Voters:    []Voter{{7, quorum}},
		}
		retention := RetentionMs.Get(n.Values)
		n.Values = nil
		if diff := cmp.Diff(want, n); diff != "" || retention != 2*hour {
			t.Errorf("%s: retention %d, and (-want +got):\n%s", name, retention, diff)
		}
	}
}

func TestASurrogatePairIsOneCharacter(t *testing.T) {
	if n, err := loadFile(t, `broker.rack=\ud83d\ude00`, Sources{}); err != nil || n.Rack != "\U0001F600" {
		t.Fatalf("%+v, %v", n, err)
	}
}

func TestVariablesAreSpeltAsKafkasImageSpellsThem(t *testing.T) {
	got := fromEnvironment([]string{"KAFKA_A_B__C___D=x=y", "CLUSTER_ID=id"})
	if diff := cmp.Diff(map[string]string{"a.b_c-d": "x=y", "cluster.id": "id"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSettingsWithoutEffectGetANotice(t *testing.T) {
	n, err := loadFile(t, "num.io.threads=8\nlog.retension.hours=1\nretention.ms=5\nlog.dirs=a,b\nlog.preallocate=true\nnode.id=3\n"+
		"listener.name.a.max.connections=5\nlistener.name.a.ssl.client.auth=none", Sources{})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		`"listener.name.a.max.connections" has no effect on one listener; set max.connections for all`,
		`"log.preallocate" is a Kafka setting that Millrace does not use`,
		`"log.retension.hours" is not a known setting and has no effect; did you mean log.retention.hours?`,
		`"num.io.threads" is a Kafka setting that Millrace does not use`,
		`"retention.ms" is not a known setting and has no effect; did you mean log.retention.ms?`,
		`log.dirs names 2 directories, and Millrace uses only the first, "a"`,
	}
	if diff := cmp.Diff(want, n.Notices); diff != "" {
		t.Error(diff)
	}
}

func TestABadSettingIsRefusedInOneLine(t *testing.T) {
	for text, want := range map[string]string{
		"node.id=one":                                                       `node.id="one" is not valid: expected a whole number`,
		"node.id=1 # the first":                                             `node.id="1 # the first" is not valid`,
		"node.id=1\nbroker.id=2":                                            "remove broker.id",
		"listeners=PLAINTEXT://:1,SSL://a:1":                                "both take port 1",
		"log.segment.bytes=10":                                              "from 1048576",
		"log.cleanup.policy=compact,purge":                                  "one of compact, delete",
		"listeners=127.0.0.1:9092":                                          "NAME://host:port",
		"listeners=PLAINTEXT://:99999":                                      "up to 65535",
		"listeners=OUTSIDE://:1":                                            "listener.security.protocol.map",
		"listeners=CONTROLLER://:1":                                         "none for clients",
		"listeners=SSL://:1,CONTROLLER://:2":                                "CONTROLLER would be unprotected",
		"advertised.listeners=OTHER://a:1":                                  "not in listeners",
		"inter.broker.listener.name=OTHER":                                  "not a client listener",
		"process.roles=broker":                                              "must name other nodes",
		"controller.quorum.voters=a:1":                                      "id@host:port",
		`log.dirs=C:\users\kafka`:                                           "write a backslash as",
		"log.dirs=caf\xe9":                                                  "save the file as UTF-8",
		"n\x00o\x00d\x00e\x00":                                              "not text in UTF-8",
		"node.id=1\nNODE.ID=2":                                              "set twice",
		"group.consumer.session.timeout.ms=10":                              "every member would expire",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1":                        "no client can connect",
		"controller.quorum.voters=1@a:1,1@b:1":                              "twice",
		"controller.quorum.voters=1@a:1,2@b:1":                              "no CONTROLLER listener",
		"controller.quorum.bootstrap.servers=other":                         "each controller as host:port",
		"process.roles=controller\ncontroller.quorum.bootstrap.servers=a:1": "bootstrap.servers lacks node 1",
		"process.roles=controller\ncontroller.quorum.voters=2@a:1":          "lacks node 1",
	} {
		if _, err := loadFile(t, text, Sources{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q gave %v, want one line with %q", text, err, want)
		}
	}
}

func TestRolesFollowTheVoters(t *testing.T) {
	n, err := loadFile(t, "node.id=4\ncontroller.quorum.voters=1@a:1,2@[::1]:2", Sources{})
	if err != nil || !n.IsBroker || n.IsController || n.Voters[1].Endpoint.String() != "[::1]:2" {
		t.Fatalf("%+v, %v", n, err)
	}
}

func TestANodeFindsItselfAmongTheBootstrapServers(t *testing.T) {
	for _, c := range []struct {
		listener, servers string
		want              []int32
	}{
		{"b:2", "a:2,b:2,c:2", []int32{UnknownID, 7, UnknownID}},
		{":2", "localhost:1,localhost:2", []int32{UnknownID, 7}},
		{"127.0.0.2:2", "127.0.0.1:2,127.0.0.2:2", []int32{UnknownID, 7}},
		{"b:2", "a:2", []int32{UnknownID}},
	} {
		n, err := loadFile(t, "node.id=7\nlisteners=PLAINTEXT://:9,CONTROLLER://"+c.listener+"\ncontroller.quorum.bootstrap.servers="+c.servers, Sources{})
		if err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		if !slices.EqualFunc(n.Voters, c.want, func(v Voter, id int32) bool { return v.ID == id }) || n.IsController != slices.Contains(c.want, 7) {
			t.Errorf("%+v gave the voters %v, and controller is %t", c, n.Voters, n.IsController)
		}
	}
}

func FuzzSettingsFile(f *testing.F) {
	f.Add([]byte("listeners=A://[::1]:1,CONTROLLER://:2\nlistener.security.protocol.map=A:PLAINTEXT\ncontroller.quorum.voters=1@a:2"), "a:1")
	f.Fuzz(func(t *testing.T, raw []byte, listen string) {
		settings, err := parseProperties(string(raw))
		if err != nil {
			return
		}
		_ = moveListener(settings, listen, nil)
		if n, err := NewNode(settings); err == nil && (len(n.Listeners) == 0 || len(n.Voters) == 0 || n.DataDir == "") {
			t.Fatalf("accepted an unusable node: %+v", n)
		}
	})
}
