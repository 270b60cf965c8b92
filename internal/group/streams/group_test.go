package streams

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/coordinator/coordinatortest"
	"github.com/millrace-io/millrace/internal/group/membership"
)

// ack reports what the thread owns, and takes on what it is then given.
func (w *world) ack(t testing.TB, c *thread, changes ...func(*request)) *response {
	t.Helper()
	req := c.request()
	report(req, c.owned)
	for _, change := range changes {
		change(req)
	}
	resp, err := w.send(req)
	if err != nil {
		t.Fatal(err)
	}
	if c.epoch, c.endpointEpoch = resp.MemberEpoch, resp.EndpointInformationEpoch; resp.ActiveTasks != nil {
		c.owned = assignedBy(resp)
	}
	return resp
}

func (w *world) settle(t testing.TB, threads []*thread) {
	t.Helper()
	for range 20 {
		written := len(w.Log)
		for _, c := range threads {
			w.ack(t, c)
		}
		if w.RunEffects(); len(w.Log) == written {
			return
		}
	}
	t.Fatal("the group does not settle")
}

// crowd is a stable group of four-thread processes, with ten tasks a member.
func crowd(t testing.TB, members int) (*world, []*thread) {
	w := newWorld(t)
	w.Cluster.Set("group.streams.load.window.ms", "0") // Its effects would be counted too.
	w.Cluster.SetTopic("in", int32(10*members))
	w.Cluster.SetTopic("c", int32(10*members))
	threads := make([]*thread, members)
	for i := range threads {
		threads[i] = &thread{id: fmt.Sprint("m", i), process: fmt.Sprint("p", i/4), topology: "0: source=in changelog=c"}
	}
	w.settle(t, threads)
	return w, threads
}

func quietHeartbeat(t testing.TB, w *world, c *thread) func() {
	req := c.request()
	return func() {
		if resp, err := w.send(req); err != nil || resp.ActiveTasks != nil {
			t.Fatalf("%+v, %v", resp, err)
		}
	}
}

func TestQuietHeartbeatCostsTheSameInAnyGroup(t *testing.T) {
	allocations := func(members int) float64 {
		w, threads := crowd(t, members)
		written := len(w.Log)
		defer func() {
			if len(w.Log) != written || len(w.Effects) > 0 {
				t.Errorf("quiet heartbeats wrote %d records and started %d effects", len(w.Log)-written, len(w.Effects))
			}
		}()
		return testing.AllocsPerRun(100, quietHeartbeat(t, w, threads[0]))
	}
	if small, large := allocations(1), allocations(200); small != large {
		t.Fatalf("a heartbeat allocates %v times among 1 member and %v among 200", small, large)
	}
}

func BenchmarkQuietHeartbeat(b *testing.B) {
	for _, members := range []int{1, 1000} {
		b.Run(fmt.Sprint(members, " members"), func(b *testing.B) {
			w, threads := crowd(b, members)
			beat := quietHeartbeat(b, w, threads[0])
			b.ReportAllocs()
			for b.Loop() {
				beat()
			}
		})
	}
}

// BenchmarkRebalanceOnTheLoop times what a large group's change costs the other
// groups of its partition: all but the placement itself.
func BenchmarkRebalanceOnTheLoop(b *testing.B) {
	w, threads := crowd(b, 1000)
	for i := 0; b.Loop(); i++ {
		w.Group().placedAt = time.Time{} // Or the change would wait for more.
		w.ack(b, threads[0], func(req *request) { req.RackID = new(fmt.Sprint("rack", i)) })
		b.StopTimer()
		then := w.Effects[0](b.Context())
		w.Effects = nil
		b.StartTimer()
		w.Sim.Sim.Do(then)
	}
}

func TestLargeGroupIsPlacedOffTheLoop(t *testing.T) {
	w, threads := crowd(t, inlineMembers+4)
	w.Advance(time.Second) // A change right after a target waits for more.
	join := func(id, instance string) *thread {
		c := &thread{id: id, process: "new" + instance, instance: instance, topology: threads[0].topology}
		w.ack(t, c)
		return c
	}
	static := join("static", "i")
	if state := w.Group().state(); state != StateAssigning || len(w.Effects) != 1 {
		t.Fatalf("after a join the group is %s, with %d effects", state, len(w.Effects))
	}
	if resp := w.ack(t, threads[0]); resp.ActiveTasks != nil || len(resp.Status) > 0 || resp.HeartbeatIntervalMillis != 500 {
		t.Fatalf("a member is disturbed while the target is computed: %+v", resp)
	}

	// The running computation knows neither the newcomer nor the new member id.
	threads = append(threads, join("late", ""))
	static.epoch = staticLeaveEpoch
	w.ack(t, static)
	threads = append(threads, join("successor", "i"))
	w.settle(t, threads)
	for _, c := range threads {
		if n := len(c.owned.Active); n != 9 && n != 10 {
			t.Errorf("%s has %d tasks", c.id, n)
		}
	}
}

func TestTimelineIsBounded(t *testing.T) {
	w, threads := crowd(t, 6)
	for i := range 2 * keptRebalances {
		visitor := &thread{id: fmt.Sprint("v", i), process: "v", topology: threads[0].topology}
		w.settle(t, append(threads, visitor))
		visitor.epoch = leaveEpoch
		w.ack(t, visitor)
		w.settle(t, threads)
	}
	rebalances := w.Group().rebalances
	if last := rebalances[len(rebalances)-1]; len(rebalances) != keptRebalances || last.Causes[0] != `member "v99" left` || last.Ended == nil {
		t.Fatalf("%d rebalances, ending in %+v", len(rebalances), last)
	}
}

func TestVersionsAreBounded(t *testing.T) {
	w := newWorld(t)
	w.Cluster.SetTopic("in", 1)
	var threads []*thread
	build := func(i int) *thread {
		return &thread{id: fmt.Sprint("m", i), topology: fmt.Sprint("0: source=in changelog=c/retention.ms:", i)}
	}
	for i := range 3 * keptVersions {
		if len(threads) == maxLiveVersions {
			if _, err := w.send(build(i).request()); !errors.Is(err, kerr.InvalidRequest) {
				t.Fatalf("version %d joins %d live ones with %v", i, len(threads), err)
			}
			threads[0].epoch = leaveEpoch
			w.ack(t, threads[0])
			threads = threads[1:]
		}
		threads = append(threads, build(i))
		w.settle(t, threads)
	}
	if w.failOver(t, len(w.Log), true); len(w.Group().versions) != keptVersions {
		t.Fatalf("the group keeps %d versions", len(w.Group().versions))
	}
}

func TestOversizedHeartbeatsAreRefused(t *testing.T) {
	w := newWorld(t)
	for _, change := range []func(*request){
		func(req *request) { req.ProcessID = new(strings.Repeat("p", maxMemberBytes)) },
		func(req *request) { req.TaskOffsets = make([]kmsg.TaskOffset, 100_001) },
	} {
		req := (&thread{id: "a", topology: "0: source=in"}).request()
		change(req)
		if _, err := w.send(req); !errors.Is(err, kerr.InvalidRequest) || !strings.Contains(err.Error(), "limit") {
			t.Errorf("got %v", err)
		}
	}
}

// busyGroup has every type of record, and most fields.
func busyGroup(t testing.TB) *world {
	w := newWorld(t)
	w.Cluster.SetTopic("in", 2)
	w.Cluster.Set("group.streams.num.standby.replicas", "1")
	w.Cluster.Set("group.streams.rack.aware.assignment.tags", "zone")
	const text = "0: pattern=i. sink=r; 1: source=in repartition=r/2 changelog=c/k:v join=in,r"
	// Clients' strings need not be UTF-8.
	threads := []*thread{{id: "a\xff", process: "p\xff", instance: "i\xff", topology: text}, {id: "b", process: "q", topology: text}}
	for _, c := range threads {
		w.ack(t, c, func(req *request) {
			req.RackID, req.UserEndpoint = new("r\xff"), &kmsg.StreamsGroupHeartbeatRequestUserEndpoint{Host: c.process, Port: 1}
			req.ClientTags = []kmsg.StreamsGroupHeartbeatRequestClientTag{{Key: "zone", Value: c.process}}
			reportOffsets(req, nil)
		})
	}
	w.settle(t, threads)
	threads[1].epoch = leaveEpoch
	w.ack(t, threads[1])
	w.settle(t, threads[:1])
	w.ack(t, &thread{id: "c", process: "r", topology: text})
	w.RunEffects()
	w.ack(t, threads[0])
	w.failOver(t, len(w.Log), true)
	return w
}

// TestRecordsOfTheFirstFormatLoad reads a compacted log that was saved once from
// busyGroup: a key and a value in hex on each line. The file never changes.
func TestRecordsOfTheFirstFormatLoad(t *testing.T) {
	text, err := os.ReadFile("testdata/records_v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(t)
	for line := range strings.Lines(string(text)) {
		var key, value []byte
		if _, err := fmt.Sscanf(line, "%x %x", &key, &value); err != nil {
			t.Fatal(err)
		}
		w.Log = append(w.Log, coordinatortest.Entry{Record: coordinator.Record{Key: key, Value: value}, ProducerID: coordinator.NoProducer})
	}
	w.Reload()
	loaded := durable(w.Group())
	g := w.Group()
	a := g.members["a\xff"]
	got := fmt.Sprintf("%s %d %q %q %v %v %v; %v; %v; %v", g.state(), g.Epoch, a.InstanceID, a.Tags, a.version.layout.Tasks,
		a.version.layout.Matches, g.departures, a.Assigned, a.Revoking, a.TaskEpochs)
	if want := `Reconciling 6 "i\xff" map["zone":"p\xff"] map[0:2 1:2] map[i.:[in]] map[q:{1 1700000000000 false}]; active [0_0 1_0] standby [1_1]; active [0_1 1_1]; map[0_0:4 0_1:5 1_0:4 1_1:5]`; got != want || a.version.Topology.Version() != g.Current {
		t.Fatalf("loaded %s\nwant   %s", got, want)
	}
	// Compaction can leave the keys in any order.
	slices.Reverse(w.Log)
	if w.Reload(); durable(w.Group()) != loaded {
		t.Fatalf("in reverse it loads as\n%s", durable(w.Group()))
	}
}

// FuzzHeartbeats sends any two requests to a busy group, which must neither
// panic nor load as something else.
func FuzzHeartbeats(f *testing.F) {
	join := (&thread{id: "x", instance: "i\xff", topology: "0: pattern=i. sink=r; 1: source=in repartition=r/2 changelog=c; 2: source=in"}).request()
	leave := (&thread{id: "a\xff", instance: "i\xff", epoch: staticLeaveEpoch}).request()
	beat := (&thread{id: "c", epoch: 6}).request()
	report(beat, roles{Active: taskSet{{Subtopology: "1"}}})
	reportOffsets(beat, map[Task]int64{{Subtopology: "1"}: 5})
	f.Add(leave.AppendTo(nil), join.AppendTo(nil))
	f.Add(beat.AppendTo(nil), beat.AppendTo(nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		w := busyGroup(t)
		for _, data := range [][]byte{first, second} {
			req := new(request)
			if req.ReadFrom(data) != nil {
				return
			}
			h, err := ParseHeartbeat(req, Caller{Allowed: func(auth.Operation, auth.Resource) bool { return true }})
			if err != nil {
				return
			}
			written := len(w.Log)
			if w.Do(func(g *Group, op *membership.Op) { _, err = g.Heartbeat(op, h) }); err != nil && len(w.Log) != written {
				t.Fatalf("a refused heartbeat wrote records: %v", err)
			}
			w.RunEffects()
			w.Advance(2 * time.Second)
			w.Do(func(g *Group, op *membership.Op) {
				g.Describe(op)
				g.Overview(op, nil)
			})
		}
		w.failOver(t, len(w.Log), true)
	})
}

// FuzzRecords loads any record among a busy group's. If it is accepted, deleting
// every key must leave nothing behind.
func FuzzRecords(f *testing.F) {
	var sample []membership.Record
	for _, entry := range busyGroup(f).Log {
		_, r, err := membership.DecodeRecord(entry.Record)
		if err != nil {
			f.Fatal(err)
		}
		sample = append(sample, r)
		f.Add(uint8(r.Type-membership.StreamsRecords), r.Key, r.Value)
	}
	f.Fuzz(func(t *testing.T, kind uint8, key string, value []byte) {
		g := newWorld(t).Group()
		records := append(slices.Clone(sample), membership.Record{Type: membership.StreamsRecords + membership.RecordType(kind), Key: key, Value: value})
		for _, r := range records {
			if g.Apply(r) != nil {
				return
			}
		}
		for _, r := range records {
			if err := g.Apply(membership.Record{Type: r.Type, Key: r.Key}); err != nil {
				t.Fatal(err)
			}
		}
		left := []int{
			len(g.members), len(g.versions), len(g.departures), len(g.instances), len(g.processes), len(g.stableAt),
			len(g.activeHolders), len(g.processHolders), len(g.stepOwners), g.busyMembers, g.endpointCount, g.warmupCount,
		}
		if slices.ContainsFunc(left, func(n int) bool { return n != 0 }) {
			t.Fatalf("the tombstones left %v", left)
		}
	})
}
