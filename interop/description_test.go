package interop

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-io/millrace/interop/harness"
)

// descriptionCommand runs a millrace command against a cluster of either product.
func descriptionCommand(t *testing.T, c *harness.Cluster, input, line string) (string, error) {
	cmd := exec.CommandContext(t.Context(), harness.Binary(t), append(strings.Fields(line), "--bootstrap-server", c.Bootstrap())...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("millrace %s: %s", line, exit.Stderr)
	}
	return string(out), err
}

// descriptionShows waits until a command succeeds and prints a text, whatever the
// spacing.
func descriptionShows(t *testing.T, c *harness.Cluster, line, text string) (out string) {
	t.Helper()
	harness.Eventually(t, func() (err error) {
		if out, err = descriptionCommand(t, c, "", line); err == nil && !strings.Contains(strings.Join(strings.Fields(out), " "), text) {
			err = fmt.Errorf("millrace %s does not show %q:\n%s", line, text, out)
		}
		return err
	})
	t.Logf("%s $ millrace %s\n%s", c.Product, line, out)
	return out
}

// describeGlossary runs the example until it has sent its description and worked,
// then stops it, so that whatever is shown later was kept by the brokers.
func describeGlossary(t *testing.T, c *harness.Cluster) {
	t.Helper()
	descriptionShows(t, c, "topic create definitions lines mentions --partitions 2 --if-not-exists", "")
	for _, input := range [][2]string{{"definitions", "mill=grinds\n"}, {"lines", "1=the mill\n"}} {
		if _, err := descriptionCommand(t, c, input[1], "topic produce --key-separator = "+input[0]); err != nil {
			t.Fatal(err)
		}
	}
	app := harness.StartProcess(t, "glossary", harness.Java(t, harness.Kafka44, "examples/glossary/src").Command("io.millrace.example.Glossary",
		"bootstrap.servers="+c.Bootstrap(), "state.dir="+t.TempDir(), "commit.interval.ms=200"))
	app.WaitOutput("state RUNNING")
	descriptionShows(t, c, "streams topology glossary", "Processor: count (stores: [word-counts])")
	descriptionShows(t, c, "topic consume mentions --until-end --key-separator =", "mill=1 grinds")
	descriptionShows(t, c, "streams describe glossary", "is Stable, with 1 instance")
	app.Stop()
	descriptionShows(t, c, "streams list", "glossary Empty 0")
}

func TestDescriptionIsKafkasAndOutlivesItsCoordinator(t *testing.T) {
	t.Parallel()
	show := func(c *harness.Cluster) string {
		return c.Tool("streams-groups", "--describe", "--topology", "--group", "glossary")
	}
	kafka := harness.Start(t, harness.Options{Product: harness.Kafka, Settings: map[string]string{
		"group.streams.topology.description.plugin.class": "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin",
		"offsets.topic.num.partitions":                    "1", "group.streams.initial.rebalance.delay.ms": "0",
		"group.streams.heartbeat.interval.ms": "500", "group.streams.min.heartbeat.interval.ms": "500",
	}})
	describeGlossary(t, kafka)
	want := show(kafka)
	expect := func(when, got string) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s, the text differs from that of Kafka's tool against Kafka: %s", when, diff)
		}
	}
	expect("from our command against Kafka", descriptionShows(t, kafka, "streams topology glossary", ""))
	t.Run("commands work against Kafka", func(t *testing.T) { commandsWork(t, kafka) })
	kafka.Node(1).Kill()

	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	describeGlossary(t, c)
	expect("at first", show(c))

	for _, n := range c.Nodes {
		n.Kill()
	}
	c.Start()
	expect("from our command", descriptionShows(t, c, "streams topology glossary", ""))
	expect("after a restart", show(c))

	harness.Eventually(t, func() error {
		out, err := descriptionCommand(t, c, "", "cluster status")
		if err == nil && !strings.Contains(out, " 0 offline and 0 under-replicated") {
			err = errors.New(out)
		}
		return err
	})
	coordinator := c.Admin().FindGroupCoordinators(t.Context(), "glossary")["glossary"]
	if coordinator.Err != nil {
		t.Fatal(coordinator.Err)
	}
	c.Node(coordinator.NodeID).Kill()
	descriptionShows(t, c, "streams topology glossary", "Processor: count")
	expect("after a failover", show(c))
}

// commandsWork runs the rest of the commands that need only standard APIs, after
// describeGlossary.
func commandsWork(t *testing.T, c *harness.Cluster) {
	for _, step := range [][2]string{
		{"cluster status", "has 1 broker"},
		{"group list", "glossary streams Empty 0"},
		{"group describe glossary", "lines 1"},
		{"topic describe glossary-word-counts-changelog", "cleanup.policy compact"},
		{"topic create gone-totals-changelog --if-not-exists", ""},
		{"streams orphans", "EVIDENCE gone-totals-changelog -"},
		{"topic delete gone-totals-changelog", "Deleted"},
		{"streams reset glossary", "glossary-word-counts-changelog"},
		{"streams reset glossary --execute", "Rewound"},
		{"streams list", "glossary Empty 0 2"},
		{"topic list", "TROUBLE definitions 2 1 1"},
	} {
		descriptionShows(t, c, step[0], step[1])
	}
	if topics := descriptionShows(t, c, "topic list", ""); strings.Contains(topics, "glossary-") {
		t.Errorf("the reset left internal topics:\n%s", topics)
	}
}
