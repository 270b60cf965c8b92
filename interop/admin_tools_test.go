package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/interop/harness"
)

// adminTool runs one of Kafka's tools, whose output must match every pattern.
func adminTool(t *testing.T, c *harness.Cluster, command string, patterns ...string) {
	t.Helper()
	words := strings.Fields(command)
	at := 1
	if words[0] == "cluster" {
		at++ // Its subcommand comes first.
	}
	words = slices.Insert(words, at, "--bootstrap-server", c.Bootstrap())
	out := harness.Output(t, harness.Tool(t, words[0], words[1:]...))
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("kafka-%s printed no %q:\n%s", command, pattern, out)
		}
	}
}

// adminAwait waits for the leader and ISR of a topic's first partition.
func adminAwait(t *testing.T, admin *kadm.Client, topic string, leader int32, inSync ...int32) {
	t.Helper()
	harness.Eventually(t, func() error {
		topics, err := admin.ListTopics(t.Context(), topic)
		p := topics[topic].Partitions[0]
		if err != nil || p.Leader != leader || !slices.Equal(slices.Sorted(slices.Values(p.ISR)), inSync) {
			return fmt.Errorf("%s is %+v (%w), want leader %d and ISR %v", topic, p, err, leader, inSync)
		}
		return nil
	})
}

func TestKafkaTopicsTool(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	adminTool(t, c, "topics --create --topic orders --partitions 2 --config retention.ms=60000", `Created topic orders`)
	adminTool(t, c, "topics --alter --topic orders --partitions 3")
	adminTool(t, c, "topics --describe --topic orders --partition-size-limit-per-response 2",
		`PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention.ms=60000`,
		`Partition: 2\s+Leader: 1\s+Replicas: 1\s+Isr: 1\s+Elr:\s+LastKnownElr:`)
	c.CreateTopics(1, nil, "kept")
	adminTool(t, c, "topics --delete --topic orders")
	adminTool(t, c, "topics --list", `^kept\n$`)
}

func TestKafkaConfigsAndFeaturesTools(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	c.CreateTopics(1, nil, "orders")
	adminTool(t, c, "configs --alter --topic orders --add-config cleanup.policy=[compact,delete]", `Completed updating`)
	adminTool(t, c, "configs --alter --broker-defaults --add-config log.retention.ms=5000", `Completed updating`)
	adminTool(t, c, "configs --alter --broker 1 --add-config log.retention.ms=4000", `Completed updating`)
	adminTool(t, c, "configs --alter --group app --add-config streams.num.standby.replicas=1", `Completed updating`)
	adminTool(t, c, "configs --describe --topic orders --all",
		`cleanup.policy=compact,delete sensitive=false synonyms=\{DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete\}`,
		`retention.ms=4000 .*DYNAMIC_BROKER_CONFIG:log.retention.ms=4000, DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=5000`)
	adminTool(t, c, "configs --describe --entity-type brokers", `broker 1 are:\s+log.retention.ms=4000`, `(?s)Default configs for brokers.*log.retention.ms=5000`)
	adminTool(t, c, "configs --describe --entity-type groups", `group app are:\s+streams.num.standby.replicas=1`)
	adminTool(t, c, "features describe",
		`eligible.leader.replicas.version\s.*FinalizedVersionLevel: 1\s`, `group.version\s.*FinalizedVersionLevel: 1\s`,
		`metadata.version\s.*FinalizedVersionLevel: 4.4-IV2\s`, `streams.version\s.*FinalizedVersionLevel: 1\s`,
		`transaction.version\s.*FinalizedVersionLevel: 2\s`)
}

func TestKafkaClusterTools(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Nodes: 3})
	admin := c.Admin()
	adminTool(t, c, "topics --create --topic orders --replica-assignment 1:2", `Created topic orders`)

	plan := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3,1]}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	adminTool(t, c, "reassign-partitions --execute --throttle 10000000 --reassignment-json-file "+plan, `Successfully started partition reassignment for orders-0`)
	adminAwait(t, admin, "orders", 1, 1, 3)
	adminTool(t, c, "reassign-partitions --verify --reassignment-json-file "+plan, `orders-0 is completed`, `Clearing topic-level throttles on topic orders`)

	adminTool(t, c, "leader-election --election-type preferred --all-topic-partitions", `Successfully completed leader election \(PREFERRED\) for partitions orders-0`)
	adminAwait(t, admin, "orders", 3, 1, 3)
	adminTool(t, c, "log-dirs --describe --topic-list orders", `"broker":3,`, `"partition":"orders-0"`)

	c.Node(3).Stop()
	adminAwait(t, admin, "orders", 1, 1)
	adminTool(t, c, "cluster list-endpoints --include-fenced-brokers", `(?m)^1\s.*\sunfenced\s`, `(?m)^3\s.*\sfenced\s`)
	adminTool(t, c, "cluster unregister --id 3", `Broker 3 is no longer registered`)
	cluster, err := admin.BrokerMetadata(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	adminTool(t, c, "cluster cluster-id", `Cluster ID: `+cluster.Cluster)
}

func TestKafkaConfigsListsUsersAndChangesTheLogLevel(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	user := kadm.UpsertSCRAM{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}
	if _, err := kadm.NewClient(c.Client()).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{user}); err != nil {
		t.Fatal(err)
	}
	adminTool(t, c, "configs --describe --entity-type users", `'ann' are SCRAM-SHA-256=iterations=4096`)
	adminTool(t, c, "configs --alter --entity-type broker-loggers --entity-name 1 --add-config root=DEBUG")
	adminTool(t, c, "configs --describe --entity-type broker-loggers --entity-name 1", `root=DEBUG`)
	c.CreateTopics(1, nil, "orders")
	if c.Product == harness.Millrace {
		c.Node(1).WaitOutput(`level=DEBUG msg="Created a topic"`)
	}
}
