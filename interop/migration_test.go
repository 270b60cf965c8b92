package interop

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/interop/harness"
)

var longMigration = flag.Bool("migration", false, "also migrate from the sources that take a minute or so each")

const (
	movedKeys      = 40
	movedInput     = "app-c-in"
	movedOutput    = "app-c-out"
	movedChangelog = "app-c-changelog"
)

// move is an exactly-once application on its way from one cluster to another.
type move struct {
	t        *testing.T
	from, to *harness.Cluster
	stateDir string
	app      *harness.Process
	counts   map[int64]int // The committed inputs of each key.
}

var quickCleaner = map[string]string{"log.cleaner.backoff.ms": "500", "group.initial.rebalance.delay.ms": "0", "offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3"}

func startMove(t *testing.T, source harness.Options, settings map[string]string) *move {
	source.Settings = maps.Clone(quickCleaner)
	maps.Copy(source.Settings, settings)
	return &move{
		t: t, from: harness.NewCluster(t, source), to: harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: source.Nodes}),
		stateDir: t.TempDir(), counts: map[int64]int{},
	}
}

func (m *move) launch(c *harness.Cluster, settings ...string) {
	java := harness.Java(m.t, harness.Kafka44, "interop/java/Counting.java")
	m.app = harness.StartProcess(m.t, "the application", java.Command("Counting", append([]string{
		"a", "c", "application.id=app", "bootstrap.servers=" + c.Bootstrap(), "state.dir=" + m.stateDir, "processing.guarantee=exactly_once_v2",
		"statestore.cache.max.bytes=0", "topic.segment.ms=500", "topic.min.cleanable.dirty.ratio=0.01",
	}, settings...)...))
}

// feed writes a record for each key in transactions, of which every third is aborted, for as
// long as work runs and for three at least.
func (m *move) feed(c *harness.Cluster, work func()) {
	ctx, stop := context.WithCancel(m.t.Context())
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer stop()
	producer := c.Client(kgo.TransactionalID("feeder"), kgo.RetryTimeout(harness.Patience), kgo.RequestRetries(1000))
	feeding.Go(func() {
		defer producer.Close()
		pace := time.NewTicker(200 * time.Millisecond)
		defer pace.Stop()
		for round := 0; ctx.Err() == nil || round < 3; round++ {
			<-pace.C
			var records []*kgo.Record
			for key := range uint64(movedKeys) {
				records = append(records, &kgo.Record{Topic: movedInput, Key: binary.BigEndian.AppendUint64(nil, key), Value: []byte("x")})
			}
			err := producer.BeginTransaction()
			if err == nil {
				err = producer.ProduceSync(m.t.Context(), records...).FirstErr()
			}
			commit := err == nil && round%3 != 1
			if err := producer.EndTransaction(m.t.Context(), kgo.TransactionEndTry(commit)); err != nil {
				m.t.Errorf("the feeder cannot end its transaction: %v", err)
				return
			}
			for key := range int64(movedKeys) {
				if commit {
					m.counts[key]++
				}
			}
		}
	})
	work()
}

// readAll returns a topic's records up to its end, by partition and offset.
func (m *move) readAll(c *harness.Cluster, topic string, isolation kgo.IsolationLevel) (records []*kgo.Record) {
	m.t.Helper()
	consumer := c.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	defer consumer.Close()
	left := map[int32]int64{}
	harness.Eventually(m.t, func() error {
		ends, err := kadm.NewClient(consumer).ListCommittedOffsets(m.t.Context(), topic)
		ends.Each(func(o kadm.ListedOffset) { left[o.Partition] = o.Offset })
		return cmp.Or(err, ends.Error())
	})
	ctx, cancel := context.WithTimeout(m.t.Context(), harness.Patience)
	defer cancel()
	for maps.DeleteFunc(left, func(_ int32, end int64) bool { return end == 0 }); len(left) > 0; {
		if ctx.Err() != nil {
			m.t.Fatalf("%s was not read up to %v", topic, left)
		}
		for _, r := range consumer.PollFetches(ctx).Records() {
			if r.Offset+1 >= left[r.Partition] {
				delete(left, r.Partition)
			}
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// expectExact waits until each key's results are 1, 2, 3 and so on, up to its count.
func (m *move) expectExact(c *harness.Cluster) {
	m.t.Helper()
	harness.Eventually(m.t, func() error {
		got := map[int64]int{}
		for _, r := range m.readAll(c, movedOutput, kgo.ReadCommitted()) {
			key := int64(binary.BigEndian.Uint64(r.Key))
			if got[key]++; string(r.Value) != fmt.Sprint(got[key], " a") || got[key] > m.counts[key] {
				m.t.Fatalf("result %d of key %d, which has %d inputs, is %q", got[key], key, m.counts[key], r.Value)
			}
		}
		if !maps.Equal(got, m.counts) {
			return fmt.Errorf("the counts are %v, want %v", got, m.counts)
		}
		return nil
	})
}

// contents returns what both sides must agree on. Each compacts in its own time, so of the
// changelog that is the last record of each key.
func (m *move) contents(c *harness.Cluster) (lines []string) {
	line := func(r *kgo.Record) string {
		return fmt.Sprintf("%s %d %d %d %d %x %x", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.ProducerID, r.Key, r.Value)
	}
	for _, isolation := range []kgo.IsolationLevel{kgo.ReadCommitted(), kgo.ReadUncommitted()} {
		for _, r := range slices.Concat(m.readAll(c, movedInput, isolation), m.readAll(c, movedOutput, isolation)) {
			lines = append(lines, line(r))
		}
	}
	table := map[string]string{}
	for _, r := range m.readAll(c, movedChangelog, kgo.ReadCommitted()) {
		table[string(r.Key)] = line(r)
	}
	return append(lines, slices.Sorted(maps.Values(table))...)
}

func (m *move) command(args ...string) *exec.Cmd {
	return exec.Command(harness.Binary(m.t), append([]string{"migrate", "-b", m.to.Bootstrap()}, args...)...)
}

// run takes the application from the source to Millrace. Meanwhile is done during the copy.
func (m *move) run(meanwhile func(), force bool, start ...string) {
	t := m.t
	m.from.CreateTopics(4, nil, movedInput, movedOutput)
	m.launch(m.from, "group.protocol=classic", "session.timeout.ms=6000")
	m.feed(m.from, func() {
		harness.Eventually(t, func() error {
			m.app.WaitOutput("restored ")
			if changelog := m.readAll(m.from, movedChangelog, kgo.ReadCommitted()); len(changelog) == 0 || changelog[0].Offset < 10 {
				return errors.New("the changelog has not been compacted")
			}
			return nil
		})
		t.Log(harness.Output(t, m.command(append([]string{"start"}, start...)...)))
		// A transaction of the application's own is aborted too. Its successor has the usual session.
		m.app.Kill()
		m.launch(m.from, "group.protocol=classic")
		m.app.WaitOutput("restored ")
		meanwhile()
		if p := harness.Run(t, m.command("finish")); p.Wait() == 0 || !strings.Contains(p.Stderr(), `transactional id "feeder"`) {
			t.Fatalf("a finish under load printed:\n%s%s", p.Stdout(), p.Stderr())
		}
	})
	m.expectExact(m.from)
	m.app.Stop()
	stopped, want := time.Now(), m.contents(m.from)

	finish := []string{"finish"}
	if force {
		harness.Eventually(t, func() error {
			var status struct{ OffsetsAsOf time.Time }
			if err := json.Unmarshal([]byte(harness.Output(t, m.command("status", "--json"))), &status); err != nil || !status.OffsetsAsOf.After(stopped) {
				return fmt.Errorf("the offsets are those of %v: %w", status.OffsetsAsOf, err)
			}
			return nil
		})
		m.killSource()
		finish = append(finish, "--force")
	}
	t.Log(harness.Output(t, m.command("status")))
	began := time.Now()
	t.Logf("%sThe finish took %v.", harness.Output(t, m.command(finish...)), time.Since(began))
	m.killSource()
	if got := m.contents(m.to); !slices.Equal(got, want) {
		t.Fatalf("the source had %d records and the copy has %d, or others", len(want), len(got))
	}

	m.launch(m.to, "group.protocol=streams")
	m.feed(m.to, func() { m.app.WaitOutput("restored ") })
	m.expectExact(m.to)
	if restored := regexp.MustCompile(`restored \d+`).FindAllString(m.app.Stdout(), -1); !slices.Equal(restored, slices.Repeat([]string{"restored 0"}, 4)) {
		t.Fatalf("on its old state directory the application printed %q", restored)
	}
	t.Logf("%d records agree, and each of %d keys is counted %d times", len(want), movedKeys, m.counts[0])
}

func (m *move) killSource() {
	for _, n := range m.from.Nodes {
		if n.Running() {
			n.Kill()
		}
	}
}

func needLongMigration(t *testing.T) {
	if !*longMigration {
		t.Skip("run with -migration")
	}
}

func TestMigrationFromKafka(t *testing.T) {
	t.Parallel()
	m := startMove(t, harness.Options{Product: harness.Kafka}, nil)
	m.from.Start()
	m.run(func() {}, false, "--from", m.from.Bootstrap(), "--application", "app")
}

func TestMigrationThroughKillsOnBothSides(t *testing.T) {
	needLongMigration(t)
	m := startMove(t, harness.Options{Product: harness.Kafka, Nodes: 3}, nil)
	m.from.Start()
	m.run(func() {
		for _, n := range []*harness.Node{m.to.Node(1), m.from.Node(2), m.to.Node(3)} {
			n.Kill()
			n.Start()
		}
		harness.Eventually(t, func() error {
			if status := harness.Output(t, m.command("status")); !regexp.MustCompile(`Nothing lags|The lag is \d`).MatchString(status) {
				return errors.New(status)
			}
			return nil
		})
	}, false, "--from", m.from.Bootstrap())
}

func TestMigrationFromKafka39(t *testing.T) {
	needLongMigration(t)
	m := startMove(t, harness.Options{Product: harness.Kafka, Release: harness.Kafka39}, nil)
	m.from.Start()
	m.run(func() {}, false, "--from", m.from.Bootstrap())
}

func TestMigrationOverTLSAndSCRAM(t *testing.T) {
	needLongMigration(t)
	root, secure, trusted := authtest.NewAuthority(t), harness.FreeAddr(t), filepath.Join(t.TempDir(), "ca.pem")
	broker, oneLine := root.Issue("broker"), strings.NewReplacer("\n", " ")
	m := startMove(t, harness.Options{Product: harness.Kafka}, map[string]string{
		"ssl.keystore.type": "PEM", "ssl.keystore.key": oneLine.Replace(broker.KeyPEM()), "ssl.keystore.certificate.chain": oneLine.Replace(broker.CertificatePEM()),
		"sasl.enabled.mechanisms": "SCRAM-SHA-512", "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
		"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
	})
	m.from.Node(1).Settings["listeners"] += ",SASL_SSL://" + secure
	m.from.Start()
	m.from.Tool("configs", "--alter", "--entity-type", "users", "--entity-name", "mover", "--add-config", "SCRAM-SHA-512=[password=mover-secret]")
	if err := os.WriteFile(trusted, []byte(root.CertificatePEM()), 0o600); err != nil {
		t.Fatal(err)
	}
	m.run(func() {
		// The brokers need none of the command's files.
		if err := os.Remove(trusted); err != nil {
			t.Fatal(err)
		}
		m.to.Node(1).Stop()
		m.to.Node(1).Start()
	}, false, "--from", secure, "--from-config", harness.WriteProperties(t, map[string]string{
		"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "ssl.truststore.type": "PEM", "ssl.truststore.location": trusted,
		"sasl.jaas.config": `org.apache.kafka.common.security.scram.ScramLoginModule required username="mover" password="mover-secret";`,
	}))
	if strings.Contains(m.to.Node(1).Stderr(), "-secret") {
		t.Error("a password is in the broker's log")
	}
}

func TestMigrationByForceFromAKilledMillrace(t *testing.T) {
	needLongMigration(t)
	m := startMove(t, harness.Options{Product: harness.Millrace}, nil)
	m.from.Start()
	m.run(func() {}, true, "--from", m.from.Bootstrap())
}
