//go:build linux

package shipped

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func (n *network) client(seed string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.Dialer(n.dial), kgo.SeedBrokers(seed), kgo.DefaultProduceTopic("orders"), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(100 * time.Millisecond),
	}, options...)...)
	noError(n.t, err)
	n.t.Cleanup(client.Close)
	return client
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func (n *network) produce(seed string, options ...kgo.Opt) {
	n.t.Helper()
	noError(n.t, n.client(seed, options...).ProduceSync(patiently(n.t), kgo.StringRecord("tea")).FirstErr())
}

func (n *network) consume(seed string, options ...kgo.Opt) {
	n.t.Helper()
	client := n.client(seed, append(options, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("g"))...)
	defer client.Close()
	if fetches := client.PollRecords(patiently(n.t), 1); fetches.NumRecords() != 1 || string(fetches.Records()[0].Value) != "tea" {
		n.t.Fatalf("read %v, %v", fetches.Records(), fetches.Err())
	}
}

func (n *network) get(url string) (string, error) {
	client := http.Client{Transport: &http.Transport{DialContext: n.dial, DisableKeepAlives: true}, Timeout: 5 * time.Second}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %d: %s", url, resp.StatusCode, body)
	}
	return string(body), err
}

func TestTheImageOnItsDefaults(t *testing.T) {
	n := newNetwork(t, "broker")
	n.published["localhost:9092"] = "broker:9092"
	c := n.create("broker", "")
	c.start()
	c.awaitHealthy()
	n.produce("localhost:9092")
	noError(t, c.exec("millrace", "topic", "describe", "orders"))
	if _, err := n.get("http://broker:9080/"); err == nil {
		t.Error("the console faces the network")
	}
	c.stop()
	c.start()
	c.awaitHealthy()
	n.consume("localhost:9092")
}

func TestTheComposeFile(t *testing.T) {
	t.Setenv("MILLRACE_IMAGE", "millrace:"+version(t))
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			ReadOnly    bool `json:"read_only"`
			Ports       []struct {
				Target    int
				Published string
			}
		}
	}
	noError(t, json.Unmarshal([]byte(run(t, "docker-compose", "-f", harness.Path(t, "packaging/compose.yaml"), "config", "--format", "json")), &file))
	n := newNetwork(t, "node1", "node2", "node3")
	nodes := map[string]*container{}
	for name, service := range file.Services {
		c := n.create(name, "")
		c.Cmd, c.readOnly, nodes[name] = service.Command, service.ReadOnly, c
		for variable, value := range service.Environment {
			c.Env = append(c.Env, variable+"="+value)
		}
		for _, port := range service.Ports {
			n.published["localhost:"+port.Published] = fmt.Sprint(name, ":", port.Target)
		}
		c.start()
	}
	for _, c := range nodes {
		c.awaitHealthy()
	}
	n.produce("localhost:39092")
	nodes["node2"].stop()
	n.consume("localhost:19092")
	page, err := n.get("http://localhost:9080/api/v1/topics")
	noError(t, err)
	expectText(t, page, `"orders"`)
}

// Testcontainers' own classes say what to run and to wait for, as they would tell an engine.
func TestTheStartOfTestcontainers(t *testing.T) {
	var told struct {
		Command, Environment   []string
		Path, Script, Expected string
	}
	java := harness.Java(t, harness.Testcontainers, "jvm/testcontainers")
	output := harness.Output(t, java.Command("io.millrace.containers.Recorder", "millrace:"+version(t)+"-testcontainers"))
	noError(t, json.Unmarshal([]byte(output), &told))

	n := newNetwork(t, "broker")
	n.published["localhost:32768"] = "broker:9092"
	c := n.create("broker", "-testcontainers")
	c.Cmd, c.Env = told.Command, append(c.Env, told.Environment...)
	c.start()
	harness.Eventually(t, func() error { return c.exec("sleep", "0.3") })
	script := write(t, c.path("/tmp/copying"), told.Script)
	noError(t, os.Chmod(script, 0o777))
	noError(t, os.Rename(script, c.path(told.Path)))
	harness.Eventually(t, func() error {
		if !regexp.MustCompile(told.Expected).MatchString(c.Stderr()) {
			return fmt.Errorf("the log has no %s", told.Expected)
		}
		return nil
	})
	n.produce("localhost:32768")
	n.consume("localhost:32768")
	c.awaitHealthy()
	c.stop()
	expectText(t, c.Stderr(), "SHUTTING_DOWN")
}

func TestTheUnitIsValid(t *testing.T) {
	dir := t.TempDir()
	name := fmt.Sprintf("millrace-%s-linux-%s", version(t), strings.TrimSpace(run(t, "go", "env", "GOARCH")))
	run(t, "tar", "-C", dir, "--strip-components=1", "-xf", filepath.Join(*dist, name+".tar.gz"))
	unit := strings.Replace(read(t, filepath.Join(dir, "packaging/millrace.service")), "/usr/local/bin", dir, 1)
	// It only warns of a misspelt directive.
	if said := run(t, "sh", "-c", `systemd-analyze verify "$0" 2>&1`, write(t, filepath.Join(dir, "millrace.service"), unit)); said != "" {
		t.Error(said)
	}
}
