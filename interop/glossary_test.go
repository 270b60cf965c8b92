package interop

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	glossaryGroup      = "glossary"
	glossaryPartitions = 4
	glossaryTasks      = 2 * glossaryPartitions
	// glossaryStateful is the subtopology that counts and joins.
	glossaryStateful = "0"
)

// glossaryTerms fall on every partition. The text has other words too, which
// the join drops.
var glossaryTerms = strings.Fields("broker changelog epoch leader offset partition quorum replica segment standby task topic")

// glossaryRun drives the application in examples/glossary, and knows what it
// should have written.
type glossaryRun struct {
	t         *testing.T
	cluster   *harness.Cluster
	program   *harness.Program
	client    *kgo.Client
	instances []*glossaryInstance
	random    *rand.Rand
	fed       map[string]int   // Mentions of each term.
	results   map[string][]int // The counts that came out, in order.
}

type glossaryInstance struct {
	*harness.Process
	name string
	addr string // Of its interactive queries.
	args []string
}

func newGlossaryRun(t *testing.T, jars harness.Jars, brokerSettings map[string]string) *glossaryRun {
	t.Helper()
	// No session expires within a wait, so a slow JVM keeps its place, and a
	// member that is gone has left.
	session := strconv.FormatInt(3*harness.Patience.Milliseconds(), 10)
	settings := map[string]string{"group.streams.session.timeout.ms": session, "group.streams.max.session.timeout.ms": session}
	maps.Copy(settings, brokerSettings)
	g := &glossaryRun{
		t:       t,
		program: harness.Java(t, jars, "examples/glossary/src"),
		cluster: harness.Start(t, harness.Options{Settings: settings}),
		random:  rand.New(rand.NewPCG(1, 2)),
		fed:     map[string]int{},
		results: map[string][]int{},
	}
	g.cluster.CreateTopics(glossaryPartitions, nil, "definitions", "lines", "mentions")
	g.client = g.cluster.Client(kgo.ConsumeTopics("mentions"), kgo.MetadataMinAge(100*time.Millisecond))
	var definitions []*kgo.Record
	for _, term := range glossaryTerms {
		// Older than any line, so that the join meets the definition first.
		definitions = append(definitions, &kgo.Record{
			Topic: "definitions", Key: []byte(term), Value: []byte("means " + term), Timestamp: time.Now().Add(-time.Minute),
		})
	}
	g.produce(definitions)
	return g
}

// start starts an instance, whose name is also its client id.
func (g *glossaryRun) start(name string, settings ...string) *glossaryInstance {
	g.t.Helper()
	in := &glossaryInstance{name: name, addr: harness.FreeAddr(g.t)}
	in.args = append([]string{
		"bootstrap.servers=" + g.cluster.Bootstrap(), "client.id=" + name, "state.dir=" + g.t.TempDir(),
		"application.server=" + in.addr, "commit.interval.ms=500",
	}, settings...)
	g.instances = append(g.instances, in)
	g.restart(in)
	return in
}

func (g *glossaryRun) restart(in *glossaryInstance) {
	g.t.Helper()
	in.Process = harness.StartProcess(g.t, "instance "+in.name, g.program.Command("io.millrace.example.Glossary", in.args...))
}

// until is harness.Eventually, but gives up as soon as an instance fails.
func (g *glossaryRun) until(check func() error) {
	g.t.Helper()
	harness.Eventually(g.t, func() error {
		for _, in := range g.instances {
			if strings.Contains(in.Stdout(), "ERROR") {
				g.t.Fatalf("instance %s has failed", in.name)
			}
		}
		return check()
	})
}

func (g *glossaryRun) produce(records []*kgo.Record) {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), harness.Patience)
	defer cancel()
	if err := g.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		g.t.Fatalf("producing: %v", err)
	}
}

// feed writes lines of three terms each.
func (g *glossaryRun) feed(lines int) {
	g.t.Helper()
	records := make([]*kgo.Record, lines)
	for i := range records {
		var terms [3]string
		for j := range terms {
			terms[j] = glossaryTerms[g.random.IntN(len(glossaryTerms))]
			g.fed[terms[j]]++
		}
		records[i] = &kgo.Record{
			Topic: "lines",
			Key:   []byte(strconv.Itoa(g.random.IntN(100))),
			Value: fmt.Appendf(nil, "The %s, and a %s's %s.", terms[0], strings.ToUpper(terms[1]), terms[2]),
		}
	}
	g.produce(records)
}

// feedUntil keeps the application busy while it waits.
func (g *glossaryRun) feedUntil(check func() error) {
	g.t.Helper()
	g.until(func() error {
		g.feed(10)
		return check()
	})
}

// drain waits until the application has committed all its input, and reads all
// its output. Nothing more can come, so a surplus result cannot hide.
func (g *glossaryRun) drain() {
	g.t.Helper()
	admin := g.cluster.Admin()
	for _, topic := range []string{"definitions", "lines", "glossary-by-word-repartition"} {
		g.until(func() error {
			ends, err := admin.ListEndOffsets(g.t.Context(), topic)
			if err != nil || ends.Error() != nil || len(ends[topic]) == 0 {
				return fmt.Errorf("no end offsets for %s: %w, %w", topic, err, ends.Error())
			}
			committed, err := admin.FetchOffsets(g.t.Context(), glossaryGroup)
			if err != nil {
				return err
			}
			for partition, end := range ends[topic] {
				if at := committed[topic][partition].At; at != end.Offset {
					return fmt.Errorf("%s-%d ends at %d, and the application has committed %d", topic, partition, end.Offset, at)
				}
			}
			return nil
		})
	}
	written, read := g.records("mentions"), 0
	for _, counts := range g.results {
		read += len(counts)
	}
	ctx, cancel := context.WithTimeout(g.t.Context(), harness.Patience)
	defer cancel()
	for read < written {
		for _, record := range g.client.PollFetches(ctx).Records() {
			term := string(record.Key)
			count, err := strconv.Atoi(strings.TrimSuffix(string(record.Value), " means "+term))
			if err != nil || g.fed[term] == 0 {
				g.t.Fatalf("unexpected result %q: %q", term, record.Value)
			}
			g.results[term] = append(g.results[term], count)
			read++
		}
		if ctx.Err() != nil {
			g.t.Fatalf("read %d of the %d results in the topic", read, written)
		}
	}
}

// records returns how many records a topic has had.
func (g *glossaryRun) records(topic string) int {
	g.t.Helper()
	ends, err := g.cluster.Admin().ListEndOffsets(g.t.Context(), topic)
	if err != nil || ends.Error() != nil {
		g.t.Fatalf("listing the end offsets of %s: %v, %v", topic, err, ends.Error())
	}
	total := 0
	for _, end := range ends[topic] {
		total += int(end.Offset)
	}
	return total
}

// expectExact wants each term counted 1, 2, 3 and on to its total, once each.
func (g *glossaryRun) expectExact() {
	g.t.Helper()
	g.drain()
	for term, total := range g.fed {
		counts := g.results[term]
		for i, count := range counts {
			if count != i+1 {
				g.t.Fatalf("result %d for %q has the count %d", i+1, term, count)
			}
		}
		if len(counts) != total {
			g.t.Fatalf("%q was fed %d times and counted %d times", term, total, len(counts))
		}
	}
}

// expectAtLeastOnce wants each of those results, and tolerates more.
func (g *glossaryRun) expectAtLeastOnce() {
	g.t.Helper()
	g.drain()
	for term, total := range g.fed {
		counts := slices.Sorted(slices.Values(g.results[term]))
		for want := 1; want <= total; want++ {
			if _, found := slices.BinarySearch(counts, want); !found {
				g.t.Fatalf("%q was fed %d times, but no result has the count %d", term, total, want)
			}
		}
	}
}

// glossaryRoles is the tasks that one instance holds, as "subtopology_partition".
type glossaryRoles struct{ active, standby []string }

// stable returns the group's epoch and each instance's tasks, or an error unless
// the group is stable with an equal share of the tasks on each of the instances.
func (g *glossaryRun) stable(instances ...*glossaryInstance) (int32, map[*glossaryInstance]glossaryRoles, error) {
	request := kmsg.NewPtrStreamsGroupDescribeRequest()
	request.Groups = []string{glossaryGroup}
	response, err := request.RequestWith(g.t.Context(), g.client)
	if err != nil {
		return 0, nil, err
	}
	group := response.Groups[0]
	if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
		return 0, nil, err
	}
	roles := map[*glossaryInstance]glossaryRoles{}
	for _, in := range instances {
		for _, member := range group.Members {
			if strings.HasPrefix(member.ClientID, in.name+"-") {
				roles[in] = glossaryRoles{glossaryTaskNames(member.Assignment.ActiveTasks), glossaryTaskNames(member.Assignment.StandbyTasks)}
			}
		}
		if active := roles[in].active; len(active) != glossaryTasks/len(instances) {
			return 0, nil, fmt.Errorf("the group is %s, and instance %s has the tasks %v", group.State, in.name, active)
		}
		if !strings.HasSuffix(in.Stdout(), "state RUNNING\n") {
			return 0, nil, fmt.Errorf("instance %s is not running", in.name)
		}
	}
	if group.State != "Stable" || len(group.Members) != len(instances) {
		return 0, nil, fmt.Errorf("the group is %s with %d members", group.State, len(group.Members))
	}
	return group.Epoch, roles, nil
}

// settle keeps feeding until the group is stable on exactly these instances.
func (g *glossaryRun) settle(instances ...*glossaryInstance) (epoch int32, roles map[*glossaryInstance]glossaryRoles) {
	g.t.Helper()
	g.feedUntil(func() (err error) {
		epoch, roles, err = g.stable(instances...)
		return err
	})
	return epoch, roles
}

func glossaryTaskNames(tasks []kmsg.TaskIDs) []string {
	var names []string
	for _, task := range tasks {
		for _, partition := range task.Partitions {
			names = append(names, fmt.Sprintf("%s_%d", task.SubtopologyID, partition))
		}
	}
	slices.Sort(names)
	return names
}
