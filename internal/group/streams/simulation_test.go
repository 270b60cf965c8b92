package streams

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var seeds = flag.Int("seeds", 150, "how many seeds the simulation runs")

// builds are the versions that instances start with. Each of the first three
// extends the one before; the last renumbers the subtopologies.
var builds = []string{
	"0: source=a sink=r; 1: repartition=r changelog=c",
	"0: source=a sink=r; 1: repartition=r changelog=c; 2: source=b changelog=d",
	"0: source=a source=e sink=r; 1: repartition=r changelog=c changelog=f; 2: source=b changelog=d",
	"0: source=b changelog=d; 1: source=a sink=r; 2: repartition=r changelog=c",
}

// instance is a simulated process, whose disk outlives its threads.
type instance struct {
	id      string
	static  bool
	reports bool // As 4.4 clients do.
	stuck   bool // Its copies never catch up.
	disk    map[protocol.TopicPartition]int64
	threads []*client
}

// client follows the Java client: it takes a while to apply an assignment,
// finishes one before it looks at the next, and reports each change. One that
// reports no offsets takes new tasks at once.
type client struct {
	thread
	instance *instance
	parsed   *topology.Topology

	pending, latest   *roles // The assignment being applied, and the last received.
	applyAt, nextBeat time.Time
	stalledUntil      time.Time
	nextOffsets       time.Time
	unreported        bool
}

type simulation struct {
	*world
	t         *testing.T
	rng       *rand.Rand
	instances []*instance
	started   int
	calm      bool
	// grants counts how often each task has become active somewhere.
	grants map[Task]int
	seen   map[string]int // How often each path worth covering was taken.
}

// TestSimulation has members join, leave, crash, stall and lose replies, while
// state grows, builds change and coordinators fail over.
func TestSimulation(t *testing.T) {
	seen, ran := map[string]int{}, 0
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &simulation{world: newWorld(t), t: t, rng: rand.New(rand.NewPCG(seed, 0)), grants: map[Task]int{}, seen: seen}
			s.run()
			ran++
		})
	}
	t.Log(seen)
	for _, path := range []string{"warm-up", "promotion", "mixed versions", "refusal", "fenced", "expired", "asked again", "off the loop"} {
		if ran >= 100 && seen[path] == 0 {
			t.Errorf("no seed covered: %s", path)
		}
	}
}

func (s *simulation) chance(oneIn int) bool { return s.rng.IntN(oneIn) == 0 }

func (s *simulation) upTo(limit time.Duration) time.Time {
	return s.Now.Add(time.Duration(s.rng.Int64N(int64(limit))))
}

func (s *simulation) run() {
	for _, topic := range []string{"a", "b", "e"} {
		s.Cluster.SetTopic(topic, 1+s.rng.Int32N(6))
	}
	if s.chance(40) {
		s.Cluster.SetTopic("b", inlineTasks)
		s.Cluster.Set("group.streams.num.warmup.replicas", "0")
	}
	s.Cluster.Set("group.streams.session.timeout.ms", "10000")
	for range 3 {
		s.changeSetting()
	}
	for i := range 2 + s.rng.IntN(4) {
		s.instances = append(s.instances, &instance{
			id: fmt.Sprint("p", i), static: s.chance(3), reports: !s.chance(5), stuck: s.chance(15),
			disk: map[protocol.TopicPartition]int64{},
		})
	}
	for range 25 {
		s.disturb()
		s.runUntil(s.upTo([]time.Duration{200 * time.Millisecond, 2 * time.Second, 15 * time.Second}[s.rng.IntN(3)]))
	}

	// Stalls, sessions and retries run out. From then on nothing new happens.
	s.calm, s.unreachable = true, false
	s.runUntil(s.Now.Add(time.Minute))
	clear(s.grants)
	for deadline := s.Now.Add(time.Hour); !s.settled(); s.runUntil(s.Now.Add(time.Second)) {
		if s.Now.After(deadline) {
			s.t.Fatalf("the group does not converge:\n%s", durable(s.Group()))
		}
	}
	for task, grants := range s.grants {
		if grants > 1 {
			s.t.Fatalf("task %s moved %d times although nothing changed", task, grants)
		}
	}
	written := len(s.Log)
	if s.runUntil(s.Now.Add(15 * time.Second)); len(s.Log) != written {
		s.t.Fatalf("a settled group wrote %d records", len(s.Log)-written)
	}
	s.checkComplete()
	s.failOver(s.t, len(s.Log), true)
}

func (s *simulation) changeSetting() {
	settings := [][]string{
		{"num.standby.replicas", "0", "1", "2"}, {"acceptable.recovery.lag", "100", "10000"},
		{"initial.rebalance.delay.ms", "0", "3000"}, {"assignment.interval.ms", "0", "0", "1000"},
	}
	setting := settings[s.rng.IntN(len(settings))]
	s.Cluster.Set("group.streams."+setting[0], setting[1+s.rng.IntN(len(setting)-1)])
}

func (s *simulation) disturb() {
	in := s.instances[s.rng.IntN(len(s.instances))]
	switch event := s.rng.IntN(20); {
	case len(in.threads) == 0 && event < 16:
		s.start(in)
	case event < 5:
		s.stop(in, true)
	case event < 8:
		s.stop(in, true)
		s.start(in)
	case event < 10:
		s.stop(in, false)
	case event < 13:
		in.threads[s.rng.IntN(len(in.threads))].stalledUntil = s.upTo(20 * time.Second)
	case event < 17:
		s.failOver(s.t, s.rng.IntN(len(s.Log)+1), s.chance(2))
	case event == 17:
		s.changeSetting()
	case event == 18:
		s.unreachable = !s.unreachable
	default:
		topic, _ := s.Cluster.Topic("a")
		s.Cluster.SetTopic("a", topic.Partitions+1)
	}
}

func (s *simulation) start(in *instance) {
	build := builds[[]int{0, 0, 0, 1, 1, 1, 2, 3}[s.rng.IntN(8)]]
	parsed, err := topology.FromWire(topologytest.Parse(build))
	if err != nil {
		s.t.Fatal(err)
	}
	s.started++
	process := in.id
	if s.chance(4) { // It has lost its disk.
		process = fmt.Sprint(in.id, "-", s.started)
		clear(in.disk)
	}
	for i := range 1 + s.rng.IntN(3) {
		c := &client{instance: in, parsed: parsed, nextBeat: s.upTo(50 * time.Millisecond)}
		c.id, c.process, c.topology = fmt.Sprint("m", s.started, ".", i), process, build
		if in.static {
			c.thread.instance = fmt.Sprint(in.id, "-", i)
		}
		in.threads = append(in.threads, c)
	}
}

func (s *simulation) stop(in *instance, cleanly bool) {
	for _, c := range in.threads {
		if c.epoch = leaveEpoch; in.static && !s.chance(4) {
			c.epoch = staticLeaveEpoch
		}
		if cleanly && s.Group().Exists() {
			_, _ = s.send(c.request()) // A leave is never retried.
		} else if s.started%3 > 0 { // Otherwise its machine has gone silent.
			s.Do(func(g *Group, op *membership.Op) { g.Disconnected(op, c.id, 1) })
		}
	}
	in.threads = nil
}

func (s *simulation) clients() (clients []*client) {
	for _, in := range s.instances {
		clients = append(clients, in.threads...)
	}
	return clients
}

// members are the clients that the group still knows. Others have been told, or
// will be at their next request, that their tasks are lost.
func (s *simulation) members() []*client {
	return slices.DeleteFunc(s.clients(), func(c *client) bool { return s.Group().members[c.id] == nil })
}

func (s *simulation) runUntil(end time.Time) {
	const tick = 50 * time.Millisecond
	for s.Now.Before(end) {
		s.Advance(tick)
		// Effects finish late, and in any order.
		if s.Group().working && s.Group().large {
			s.seen["off the loop"]++
		}
		if s.calm || !s.chance(3) {
			s.rng.Shuffle(len(s.Effects), func(i, j int) { s.Effects[i], s.Effects[j] = s.Effects[j], s.Effects[i] })
			s.RunEffects()
		}
		clients := s.clients()
		s.rng.Shuffle(len(clients), func(i, j int) { clients[i], clients[j] = clients[j], clients[i] })
		for _, c := range clients {
			if s.Now.Before(c.stalledUntil) {
				continue
			}
			if s.Now.UnixMilli()%1000 == 0 {
				s.process(c)
			}
			if c.pending != nil && !s.Now.Before(c.applyAt) {
				s.apply(c)
			}
			if !s.Now.Before(c.nextBeat) {
				s.beat(c)
			}
		}
	}
}

func (c *client) changelogs(task Task) (partitions []protocol.TopicPartition) {
	for _, changelog := range c.parsed.Subtopology(task.Subtopology).Changelogs {
		partitions = append(partitions, protocol.TopicPartition{Topic: changelog.Name, Partition: task.Partition})
	}
	return partitions
}

// process is a second of work: owners write, and copies catch up.
func (s *simulation) process(c *client) {
	for _, task := range c.owned.all() {
		for _, tp := range c.changelogs(task) {
			if c.owned.Active.has(task) {
				s.logs[tp] = Extent{End: s.logs[tp].End + protocol.Offset(task.Partition%3*2000)}
				c.instance.disk[tp] = int64(s.logs[tp].End)
			} else if !c.instance.stuck {
				c.instance.disk[tp] = min(c.instance.disk[tp]+20_000, int64(s.logs[tp].End))
			}
		}
	}
}

func (c *client) positions() map[Task]int64 {
	positions := map[Task]int64{}
	for tp, position := range c.instance.disk {
		for _, sub := range c.parsed.Subtopologies {
			task := Task{Subtopology: sub.ID, Partition: tp.Partition}
			if slices.Contains(c.changelogs(task), tp) && !c.owned.Active.has(task) {
				positions[task] += position
			}
		}
	}
	return positions
}

func (s *simulation) beat(c *client) {
	req := c.request()
	if c.epoch != joinEpoch && c.unreported {
		report(req, c.owned)
	}
	if c.instance.reports && (c.epoch == joinEpoch || c.unreported || !s.Now.Before(c.nextOffsets)) {
		reportOffsets(req, c.positions())
	}
	if c.epoch == joinEpoch && c.instance.reports {
		req.UserEndpoint = &kmsg.StreamsGroupHeartbeatRequestUserEndpoint{Host: c.instance.id}
	}
	c.unreported, c.nextBeat = true, s.upTo(500*time.Millisecond) // Unless the reply arrives.
	if !s.calm && s.chance(30) {
		return
	}
	written := len(s.Log)
	resp, err := s.send(req)
	if err != nil && len(s.Log) != written {
		s.t.Fatalf("a refused heartbeat wrote records: %v", err)
	}
	if !s.calm && s.chance(15) {
		return
	}

	switch {
	case err == nil:
		s.receive(c, req, resp)
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.FencedMemberEpoch):
		s.seen[map[bool]string{true: "fenced", false: "expired"}[errors.Is(err, kerr.FencedMemberEpoch)]]++
		c.epoch, c.owned, c.pending = joinEpoch, roles{}, nil
	case errors.Is(err, kerr.CoordinatorLoadInProgress):
		s.seen["asked again"]++
	case errors.Is(err, kerr.UnreleasedInstanceID):
	case errors.Is(err, kerr.InvalidRequest) && c.epoch == joinEpoch && s.Group().refusal != nil:
		s.seen["refusal"]++
		c.instance.threads = slices.DeleteFunc(c.instance.threads, func(other *client) bool { return other == c })
	default:
		s.t.Fatalf("%s gets an error that is fatal to the client: %v", c.id, err)
	}
}

func (s *simulation) receive(c *client, req *request, resp *response) {
	if resp.MemberEpoch < 1 || resp.HeartbeatIntervalMillis <= 0 || resp.Status == nil || c.epoch == joinEpoch && resp.ActiveTasks == nil {
		s.t.Fatalf("the client cannot use %+v", resp)
	}
	c.epoch, c.endpointEpoch, c.unreported = resp.MemberEpoch, resp.EndpointInformationEpoch, false
	c.nextBeat = s.Now.Add(protocol.Millis(resp.HeartbeatIntervalMillis))
	if req.TaskOffsets != nil {
		c.nextOffsets = s.Now.Add(protocol.Millis(resp.TaskOffsetIntervalMillis))
	}
	if resp.ActiveTasks == nil {
		return
	}
	if c.pending == nil {
		c.applyAt = s.upTo(400 * time.Millisecond)
	}
	c.latest = new(assignedBy(resp))
	if c.pending == nil || !c.instance.reports {
		c.pending = c.latest
	}
	if !c.instance.reports && c.owned.Active.within(c.pending.Active) && c.owned.all().within(c.pending.all()) {
		s.apply(c)
	}
}

func (s *simulation) apply(c *client) {
	for _, task := range c.pending.Active {
		if !c.owned.Active.has(task) {
			s.grants[task]++
		}
		if c.owned.Warmup.has(task) {
			s.seen["promotion"]++
		}
	}
	s.seen["warm-up"] += len(c.pending.Warmup)
	if len(s.Group().readyVersions()) > 1 {
		s.seen["mixed versions"]++
	}
	if !c.owned.equal(*c.pending) {
		c.owned, c.unreported, c.nextBeat = *c.pending, true, s.Now
	}
	if c.pending == c.latest {
		c.pending = nil
	} else {
		c.pending, c.applyAt = c.latest, s.upTo(400*time.Millisecond)
	}
	s.checkSafe()
}

func (s *simulation) checkSafe() {
	readers, owners, holders := map[protocol.TopicPartition]string{}, map[Task]string{}, map[processTask]string{}
	for _, c := range s.members() {
		for _, task := range slices.Concat(c.owned.Active, c.owned.Standby, c.owned.Warmup) {
			if c.parsed.Subtopology(task.Subtopology) == nil {
				s.t.Fatalf("%s has task %s, which its build lacks", c.id, task)
			}
			claim(s.t, holders, processTask{c.process, task}, c.id)
		}
		commit := membership.Commit{MemberID: c.id, Epoch: c.epoch}
		for _, task := range c.owned.Active {
			claim(s.t, owners, task, c.id)
			for _, input := range c.parsed.Subtopology(task.Subtopology).Inputs(nil) {
				tp := protocol.TopicPartition{Topic: input, Partition: task.Partition}
				claim(s.t, readers, tp, c.id)
				commit.Partitions = append(commit.Partitions, tp)
			}
		}
		if err := s.Group().CheckCommit(nil, commit); err != nil && len(commit.Partitions) > 0 {
			s.t.Fatalf("%s cannot commit for its own tasks: %v", c.id, err)
		}
	}
}

func claim[K comparable](t *testing.T, holders map[K]string, what K, who string) {
	if other, taken := holders[what]; taken {
		t.Fatalf("%s and %s both have %v", other, who, what)
	}
	holders[what] = who
}

func (s *simulation) settled() bool {
	g := s.Group()
	return !g.moving && g.Epoch == g.AssignmentEpoch && g.stableAt[g.Epoch] == len(g.members) && len(g.members) == len(s.clients()) &&
		!slices.ContainsFunc(s.clients(), func(c *client) bool { return !c.owned.equal(g.members[c.id].Assigned) })
}

// checkComplete requires every task to run, with as many standbys as are wanted
// and possible.
func (s *simulation) checkComplete() {
	g := s.Group()
	active, copies, able := map[Task]int{}, map[Task]int{}, map[Task]map[string]bool{}
	for _, c := range s.clients() {
		v := g.members[c.id].version
		if v.resolution.Readiness == topology.MissingInternal || len(c.owned.Warmup) > 0 {
			s.t.Fatalf("%s has %v and resolution %+v", c.id, c.owned, v.resolution)
		}
		for sub, count := range v.resolution.Tasks {
			for partition := range count {
				task := Task{Subtopology: sub, Partition: partition}
				if able[task] == nil {
					able[task] = map[string]bool{}
				}
				able[task][c.process] = len(c.changelogs(task)) > 0
			}
		}
		for _, task := range c.owned.Active {
			active[task]++
		}
		for _, task := range c.owned.Standby {
			copies[task]++
		}
	}
	for task, processes := range able {
		wanted := 0
		if slices.Contains(slices.Collect(maps.Values(processes)), true) {
			wanted = min(g.settings.Standbys, len(processes)-1)
		}
		if active[task] != 1 || copies[task] != wanted {
			s.t.Fatalf("task %s has %d owners and %d of %d standbys:\n%s", task, active[task], copies[task], wanted, durable(g))
		}
	}
}
