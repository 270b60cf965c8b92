package description

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/topologystore"
)

// rig is one group, a clock and a store, with no coordinator.
type rig struct {
	*Service
	t       *testing.T
	mu      sync.Mutex
	ledger  *Ledger // Nil once the group is deleted.
	now     time.Time
	epoch   int32
	members []string
	// writeErr, if set, fails the next operation.
	writeErr error

	held       *topologystore.Description
	storeCalls int
	during     func() error // Runs inside each call to the store.
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, ledger: &Ledger{}, now: time.Unix(1, 0), members: []string{"a", "b"}, during: func() error { return nil }}
	r.Service = &Service{
		With: r.with, Store: r, MaxBytes: 1000, MaxNodes: 10,
		Random: rand.New(rand.NewPCG(1, 2)).Float64, Logger: slog.New(slog.DiscardHandler),
	}
	return r
}

func (r *rig) with(_ context.Context, _ string, operation func(Group) error) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err, r.writeErr = r.writeErr, nil; err != nil {
		return err
	}
	if r.ledger == nil {
		return kerr.GroupIDNotFound
	}
	return operation(Group{
		Ledger: r.ledger, Now: r.now, TopologyEpoch: r.epoch, Empty: len(r.members) == 0, Room: 1 << 20,
		HasMember: func(id string) bool { return slices.Contains(r.members, id) },
		Write: func(key string, value []byte) {
			if err := r.ledger.Apply(key, value); err != nil {
				r.t.Error(err)
			}
		},
	})
}

func (r *rig) call(held *topologystore.Description) error {
	r.storeCalls++
	err := r.during()
	if err == nil {
		r.held = held
	}
	return err
}

func (r *rig) Set(_ context.Context, _ string, _ int32, d *topologystore.Description) error {
	return r.call(d)
}
func (r *rig) Delete(context.Context, string) error { return r.call(nil) }
func (r *rig) Get(context.Context, string, int32) (*topologystore.Description, error) {
	return r.held, r.call(r.held)
}

func (r *rig) asks(h Heartbeat) (asked bool) {
	_ = r.with(r.t.Context(), "", func(g Group) error {
		asked = r.Solicit(g, h)
		return nil
	})
	return asked
}

func from(member string) Heartbeat { return Heartbeat{Member: member, Process: "p", Version: 1} }

func request(epoch int32, processor string) *kmsg.StreamsGroupTopologyDescriptionUpdateRequest {
	return &kmsg.StreamsGroupTopologyDescriptionUpdateRequest{
		Group: "app", MemberID: "a", TopologyEpoch: epoch,
		TopologyDescription: kmsg.TopologyDescription{Subtopologies: []kmsg.TopologyDescriptionSubtopology{{
			SubtopologyID: "0", Nodes: []kmsg.TopologyDescriptionNode{{Name: processor, NodeType: 2}},
		}}},
	}
}

func (r *rig) push(want error) {
	r.t.Helper()
	r.want(r.Push(r.t.Context(), request(r.epoch, "count")), want)
}

func (r *rig) want(got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("got %v, want %v", got, want)
	}
}

func (r *rig) check(ok bool, claim string) {
	r.t.Helper()
	if !ok {
		r.t.Fatalf("not so: %s; the ledger is %+v", claim, r.ledger)
	}
}

func (r *rig) marked(stored, failed int32) {
	r.t.Helper()
	if m := r.ledger.current(); m.Stored != stored || m.Failed != failed {
		r.t.Fatalf("stored %d and failed %d, want %d and %d", m.Stored, m.Failed, stored, failed)
	}
}

func (r *rig) wait() time.Duration { return r.ledger.asking.until.Sub(r.now) }

var (
	errTransient = errors.New("the disk is busy")
	errFailed    = kerr.StreamsTopologyDescriptionUpdateFailed
)

func TestARefusedPushLeavesTheBackoffAlone(t *testing.T) {
	r := newRig(t)
	stranger, blank, untyped, global := request(0, "x"), request(0, "x"), request(0, "x"), request(0, "x")
	stranger.MemberID, blank.MemberID = "z", " "
	untyped.TopologyDescription.Subtopologies[0].Nodes[0].NodeType = 9
	global.TopologyDescription.GlobalStores = make([]kmsg.TopologyDescriptionGlobalStore, 1)
	r.want(r.Push(t.Context(), stranger), kerr.UnknownMemberID)
	for _, bad := range []*kmsg.StreamsGroupTopologyDescriptionUpdateRequest{blank, untyped, global, request(1, "x")} {
		r.want(r.Push(t.Context(), bad), kerr.InvalidRequest)
	}
	r.check(r.storeCalls == 0 && r.ledger.IsZero() && r.asks(from("a")) && r.ledger.asking.windows == 1, "the next heartbeat is asked as the first")
}

func TestOnlyALiveCurrentV1HeartbeatIsAsked(t *testing.T) {
	r := newRig(t)
	for _, h := range []Heartbeat{{Version: 0}, {Version: 1, Leaves: true}, {Version: 1, Stale: true}} {
		r.check(!r.asks(h) && r.ledger.asking == backoff{}, fmt.Sprintf("%+v opens no window", h))
	}
}

func TestAGroupDeletedDuringSetIsNotFound(t *testing.T) {
	r := newRig(t)
	r.asks(from("a"))
	r.during = func() error { r.ledger = nil; return nil }
	r.push(kerr.GroupIDNotFound)
	r.ledger = &Ledger{}
	r.check(r.asks(from("a")), "a new group of that name is asked at once")
}

func TestALateCompletionLowersNoEpoch(t *testing.T) {
	for _, outcome := range []error{nil, topologystore.ErrPermanent} {
		r := newRig(t)
		r.epoch = 5
		r.want(r.Push(t.Context(), request(4, "old")), kerr.InvalidRequest)
		r.check(r.storeCalls == 0, "another epoch never reaches the store")
		r.during = func() error {
			r.epoch, r.during = 6, func() error { return outcome }
			_ = r.Push(t.Context(), request(6, "new"))
			return outcome
		}
		_ = r.Push(t.Context(), request(5, "old"))
		r.check(max(r.ledger.current().Stored, r.ledger.current().Failed) == 6, "epoch 6 stands")
	}
}

func TestALatePushLeavesANewerWindowAlone(t *testing.T) {
	for _, outcome := range []error{nil, errTransient, topologystore.ErrPermanent} {
		r := newRig(t)
		var newer backoff
		r.epoch, r.during = 5, func() error {
			r.epoch = 6
			r.asks(from("b"))
			newer = r.ledger.asking
			return outcome
		}
		_ = r.Push(t.Context(), request(5, "old"))
		r.check(r.ledger.asking == newer && newer.epoch == 6, "the window of epoch 6 is as it was")
	}
}

func TestWindowsFollowOneJitteredCurve(t *testing.T) {
	r, deadlines := newRig(t), map[time.Duration]bool{}
	r.during = func() error { return errTransient }
	for range 5 {
		r.ledger = &Ledger{}
		for n := range 70 {
			if n%2 == 0 {
				r.check(r.asks(from("a")), "a closed window lets a request through")
			} else {
				r.push(errFailed)
			}
			base := min(30*time.Second<<min(n, 20), time.Hour)
			r.check(r.wait() >= base*8/10 && r.wait() <= min(base*12/10, time.Hour), fmt.Sprint("window ", n, " is in range"))
			if n == 0 {
				deadlines[r.wait()] = true
			}
			r.now = r.ledger.asking.until
		}
	}
	r.check(len(deadlines) == 5, "groups get different deadlines")
}

func TestARequestAndAFailureAdvanceTwice(t *testing.T) {
	r := newRig(t)
	r.during = func() error { return errTransient }
	r.asks(from("a"))
	r.push(errFailed)
	r.check(r.wait() >= 48*time.Second && r.wait() <= 72*time.Second, "the wait is 48 to 72 s")
}

func TestOneOfManyHeartbeatsIsAsked(t *testing.T) {
	r, asked := newRig(t), make(chan bool, 50)
	var beats sync.WaitGroup
	for i := range cap(asked) {
		beats.Go(func() {
			if r.asks(Heartbeat{Member: "a", Process: fmt.Sprint(i), Version: 1}) {
				asked <- true
			}
		})
	}
	beats.Wait()
	r.check(len(asked) == 1 && r.ledger.asking.windows == 1, "one is asked and one window opens")
}

func TestOnlyStoredOrFailedSilencesAndANewProcessReopensOnce(t *testing.T) {
	for outcome, want := range map[error]error{nil: nil, topologystore.ErrPermanent: errFailed} {
		r := newRig(t)
		later := func(h Heartbeat) bool {
			r.now = r.now.Add(2 * time.Hour)
			return r.asks(h)
		}
		r.during = func() error { return outcome }
		r.check(later(from("a")), "it asks")
		r.check(later(from("a")), "and again, until it has an answer")
		r.push(want)
		r.check(!later(from("a")) && !later(from("b")), "an answer silences the process")
		other := Heartbeat{Member: "b", Process: "q", Version: 1}
		r.check(later(other), "a new process is asked")
		r.push(want)
		r.check(!later(other), "until it answers")
		r.members = []string{"c"}
		r.check(later(from("c")), "so is one that restarted under its old id")
		r.members = []string{"a", "c"}
		r.push(want)
		r.check(!later(from("c")), "until it answers")
		r.epoch++
		r.check(later(from("c")), "a new epoch reopens the gate")
		r.check(later(from("c")), "and it stays open")
	}
}

func TestALostPushIsAskedForAgainThoughAnOlderOneIsStored(t *testing.T) {
	r := newRig(t)
	r.asks(from("a"))
	r.push(nil)
	newer := Heartbeat{Member: "b", Process: "q", Version: 1}
	r.check(r.asks(newer) && !r.asks(newer), "the new process is asked, and given time")
	r.now = r.ledger.asking.until
	r.check(!r.asks(from("a")), "the old process is not asked in its place")
	r.check(r.asks(newer), "the new one is asked again")
}

func TestAFaultInTheGateOnlyClearsTheFlag(t *testing.T) {
	r := newRig(t)
	r.Random = func() float64 { panic("no entropy") }
	r.check(!r.asks(from("a")), "the flag is false")
}

func TestWithTheFeatureOffNothingIsKept(t *testing.T) {
	r := newRig(t)
	r.Service = nil
	r.check(!r.asks(from("a")) && r.ledger.asked == nil && r.ledger.asking == backoff{}, "there is no state")
	r.push(kerr.UnsupportedVersion)
}

func TestEachOutcomeHasItsOwnEffect(t *testing.T) {
	for _, c := range []struct {
		outcome, write, answer error
		stored, failed         int32
		windows                int
	}{
		{nil, nil, nil, 0, none, 0},
		{fmt.Errorf("too odd: %w", topologystore.ErrPermanent), nil, errFailed, uncertain, 0, 0},
		{errTransient, nil, errFailed, uncertain, none, 2},
		{nil, kerr.NotCoordinator, kerr.NotCoordinator, uncertain, none, 1},
		{nil, kerr.CoordinatorLoadInProgress, kerr.CoordinatorLoadInProgress, uncertain, none, 1},
		{nil, kerr.UnknownServerError, kerr.UnknownServerError, uncertain, none, 2},
	} {
		r := newRig(t)
		r.asks(from("a"))
		r.during = func() error { r.writeErr = c.write; return c.outcome }
		r.push(c.answer)
		r.marked(c.stored, c.failed)
		r.check(r.ledger.asking.windows == c.windows, fmt.Sprintf("%+v leaves its windows", c))
	}
}

func TestSuccessWaitsForTheWriteAndARepeatConverges(t *testing.T) {
	r := newRig(t)
	r.during = func() error {
		r.marked(uncertain, none)
		r.writeErr, r.during = kerr.CoordinatorNotAvailable, func() error { return nil }
		return nil
	}
	r.push(kerr.CoordinatorNotAvailable)
	d, err := r.Current(t.Context(), "app")
	r.check(d == nil && err == nil && r.storeCalls == 1, "an uncertain description is not fetched")
	r.push(nil)
	d, err = r.Current(t.Context(), "app")
	r.check(d == r.held && d != nil && err == nil, "the repeated one is served")
}

func TestAnErrorWithNoMessageIsStillClassified(t *testing.T) {
	for outcome, failed := range map[error]int32{errors.New(""): none, kerr.NotCoordinator: none, permanent(""): 0} {
		r := newRig(t)
		r.during = func() error { return outcome }
		r.push(errFailed)
		r.marked(uncertain, failed)
	}
}

func TestAClockAndAFakeStoreAreEnoughEvenForOneThatHangsOrPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, release := newRig(t), make(chan struct{})
		r.Store = hungStore{r, release}
		for range maxStoreCalls + 5 {
			r.push(errFailed)
		}
		r.marked(uncertain, none)
		r.check(r.calls.Load() == maxStoreCalls, "hung calls are bounded")
		close(release)
		synctest.Wait()
		r.Store, r.during = r, func() error { panic("a bug") }
		r.push(errFailed)
		r.marked(uncertain, 0)
	})
}

type hungStore struct {
	topologystore.Store
	release chan struct{}
}

func (s hungStore) Set(context.Context, string, int32, *topologystore.Description) error {
	<-s.release
	return nil
}

func TestPurge(t *testing.T) {
	r := newRig(t)
	r.push(nil)
	r.want(r.Purge(t.Context(), "app", false), nil)
	r.check(r.held != nil, "a group with members keeps its description")

	r.members, r.during = nil, func() error { return errTransient }
	r.want(r.Purge(t.Context(), "app", true), kerr.GroupDeletionFailed)
	r.marked(uncertain, none)
	r.during = func() error { return nil }
	r.want(r.Purge(t.Context(), "app", true), kerr.GroupDeletionFailed)
	r.check(r.storeCalls == 2, "a patient caller waits out the back-off")

	r.during = func() error {
		r.members, r.during = []string{"a"}, func() error { return nil }
		return r.Push(t.Context(), request(0, "raced"))
	}
	r.want(r.Purge(t.Context(), "app", false), nil)
	r.marked(uncertain, none)

	r.during = func() error {
		r.members, r.during = nil, func() error { return nil }
		err := r.Purge(t.Context(), "app", false)
		r.marked(none, none)
		return err
	}
	r.push(nil)
	r.marked(uncertain, none)
}

func TestTheBuiltInStoreKeepsTheLastTenDistinct(t *testing.T) {
	r := newRig(t)
	r.Store = nil
	for name := range strings.FieldsSeq("a b c d e f g h i j j b k l") {
		r.now = r.now.Add(time.Second)
		r.want(r.Push(t.Context(), request(0, name)), nil)
	}
	history, err := r.History(t.Context(), "app")
	var names string
	for _, v := range history {
		names += v.Description.Subtopologies[0].Nodes[0].Name
	}
	current, err2 := r.Current(t.Context(), "app")
	r.want(cmp.Or(err, err2), nil)
	r.check(names == "defghijbkl" && len(r.ledger.Keys()) == 11, "the history is "+names)
	r.check(gocmp.Equal(current, history[9].Description) && history[7].FirstSeen.Equal(time.Unix(3, 0)), "a repeat keeps its first time")
}

func TestAnOversizeDescriptionIsRefusedForGoodWithTheLimit(t *testing.T) {
	many := request(0, "x")
	many.TopologyDescription.Subtopologies = slices.Repeat(many.TopologyDescription.Subtopologies, 11)
	for limit, req := range map[string]*kmsg.StreamsGroupTopologyDescriptionUpdateRequest{"limit is 10;": many, "limit is 1000;": request(0, strings.Repeat("x", 1000))} {
		r := newRig(t)
		err := r.Push(t.Context(), req)
		r.want(err, errFailed)
		r.marked(uncertain, 0)
		r.check(strings.Contains(err.Error(), limit) && r.storeCalls == 0, err.Error())
	}
}

func TestRepeatsAndForeignFieldsAreDropped(t *testing.T) {
	topic, twice := "out", []string{"b", "a", "b"}
	var nodes []kmsg.TopologyDescriptionNode
	for kind := range int8(3) {
		nodes = append(nodes, kmsg.TopologyDescriptionNode{NodeType: kind + 1, SourceTopics: twice, Stores: twice, Successors: twice, SinkTopic: &topic})
	}
	got, err := FromWire(kmsg.TopologyDescription{Subtopologies: []kmsg.TopologyDescriptionSubtopology{{Nodes: nodes}}})
	once := twice[:2]
	want := []topologystore.Node{
		{Type: topologystore.Source, Successors: once, SourceTopics: once},
		{Type: topologystore.Processor, Successors: once, Stores: once},
		{Type: topologystore.Sink, Successors: once, SinkTopic: topic},
	}
	if diff := gocmp.Diff(want, got.Subtopologies[0].Nodes); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}

func FuzzWire(f *testing.F) {
	f.Add(request(0, "count").AppendTo(nil))
	f.Fuzz(func(t *testing.T, raw []byte) {
		var req kmsg.StreamsGroupTopologyDescriptionUpdateRequest
		if req.ReadFrom(raw) != nil {
			return
		}
		d, err := FromWire(req.TopologyDescription)
		if err != nil {
			return
		}
		var stored topologystore.Description
		if err := codec.DecodeInto(codec.Encode(d), &stored); err != nil {
			t.Fatal(err)
		}
		if again, err := FromWire(ToWire(&stored)); err != nil || !gocmp.Equal(again, d) {
			t.Fatalf("%+v came back as %+v, %v", d, again, err)
		}
	})
}
