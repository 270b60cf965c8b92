package replica_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/replica/follow"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const topic = "orders"

var (
	topicID = protocol.UUID{1}
	orders  = protocol.TopicPartition{Topic: topic}
)

// world is a few brokers whose metadata and controller are played by the test.
// A broker that is registered but not started is played by the test too.
type world struct {
	t      testing.TB
	static *config.Values
	image  *metadata.Image
	settle func()
	// proposals holds the AlterPartition calls, which wait for their answers.
	proposals chan proposal

	mu      sync.Mutex
	brokers map[int32]*broker
	cut     map[int32]bool
	spying  func(*kmsg.FetchRequest)
}

type broker struct {
	*replica.Manager
	w     *world
	id    int32
	disk  *vfs.Mem
	api   *api.Server
	image *metadata.Image
	blind bool // Gets no metadata.

	diskFailed atomic.Bool
}

// bubble runs a test on fake time, with brokers 1 to 4 registered and none started.
func bubble(t *testing.T, test func(*testing.T, *world), settings ...string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, settings...)
		w.settle = synctest.Wait
		test(t, w)
	})
}

func newWorld(t testing.TB, settings ...string) *world {
	w := &world{
		t: t, static: (*config.Values)(nil).With(config.Static, pairs(settings)), image: metadata.Empty(), settle: func() {},
		proposals: make(chan proposal, 16), brokers: map[int32]*broker{}, cut: map[int32]bool{},
	}
	for id := int32(1); id <= 4; id++ {
		w.register(id)
	}
	t.Cleanup(func() {
		for _, b := range w.brokers {
			_ = b.Close() // A test may have broken its disk.
		}
	})
	return w
}

func pairs(settings []string) map[string]string {
	parsed := map[string]string{}
	for _, s := range settings {
		key, value, _ := strings.Cut(s, "=")
		parsed[key] = value
	}
	return parsed
}

func (w *world) apply(records ...metadata.Record) {
	w.t.Helper()
	image, _, err := w.image.Apply(records)
	if err != nil {
		w.t.Fatal(err)
	}
	w.image = image
	for _, id := range slices.Sorted(maps.Keys(w.brokers)) {
		if b := w.brokers[id]; !b.blind {
			b.catchUp()
		}
	}
	w.settle()
}

func (b *broker) catchUp() {
	b.Apply(b.w.image, metadata.Diff(b.image, b.w.image))
	b.image, b.blind = b.w.image, false
}

// register gives a broker a new incarnation, in a rack named after it.
func (w *world) register(id int32) {
	w.apply(metadata.Record{Broker: &metadata.Broker{
		ID: id, Epoch: int64(w.image.Offset + 1), Incarnation: protocol.NewUUID(),
		Rack: "rack" + string('0'+id), Directories: []protocol.UUID{{byte(id)}},
	}})
}

func (w *world) fence(id int32, fenced bool) {
	b := *w.image.Broker(id)
	b.Fenced = fenced
	w.apply(metadata.Record{Broker: &b})
}

func (w *world) start(id int32) *broker { return w.startOn(id, vfs.NewMem()) }

func (w *world) startOn(id int32, disk *vfs.Mem) *broker {
	b := w.open(id, disk)
	b.catchUp()
	w.settle()
	return b
}

// open starts a broker that has seen no metadata.
func (w *world) open(id int32, disk *vfs.Mem) *broker {
	w.t.Helper()
	check(w.t, vfs.MakeDir(disk, "/data"))
	b := &broker{w: w, id: id, disk: disk, api: api.NewServer(), image: metadata.Empty()}
	m, err := replica.Open(replica.Options{
		NodeID: id, Incarnation: w.image.Broker(id).Incarnation, FS: disk, Dir: "/data", MaxOpenFiles: 100,
		Settings: w.static, Peers: peers{w: w, from: id}, Logger: slog.New(slog.DiscardHandler),
		EnterFormat2: func() error { return nil },
		DiskFailed:   func() { b.diskFailed.Store(true) },
	})
	check(w.t, err)
	b.Manager = m
	b.api.Add(&api.Partitions{Replicas: m})
	b.api.Ready()
	w.mu.Lock()
	w.brokers[id] = b
	w.mu.Unlock()
	return b
}

// restart starts a new incarnation on what a fault left of the broker's disk.
func (b *broker) restart(disk *vfs.Mem) *broker {
	_ = b.Close() // Its disk is gone.
	b.w.register(b.id)
	return b.w.startOn(b.id, disk)
}

// create makes the topic with partitions that are all led by their first replica.
func (w *world) create(partitions int32, replicas []int32, settings ...string) {
	records := []metadata.Record{{Topic: &metadata.TopicRecord{ID: topicID, Name: topic}}, topicSettings(settings...)}
	for i := range partitions {
		records = append(records, metadata.Record{Partition: &metadata.PartitionRecord{
			TopicID: topicID, Index: i, State: &metadata.Partition{Replicas: replicas, ISR: replicas, Leader: replicas[0]},
		}})
	}
	w.apply(records...)
}

func topicSettings(settings ...string) metadata.Record {
	return metadata.Record{Settings: &metadata.SettingsRecord{
		Resource: metadata.Resource{Type: metadata.TopicResource, Name: topic}, Overrides: pairs(settings),
	}}
}

// change edits partition 0 as the controller would.
func (w *world) change(edit func(*metadata.Partition)) {
	state := *w.image.Partition(orders)
	state.PartitionEpoch++
	edit(&state)
	w.apply(metadata.Record{Partition: &metadata.PartitionRecord{TopicID: topicID, State: &state}})
}

func (w *world) setISR(isr ...int32) { w.change(func(p *metadata.Partition) { p.ISR = isr }) }

func (w *world) elect(leader int32, isr ...int32) {
	w.change(func(p *metadata.Partition) { p.Leader, p.ISR, p.LeaderEpoch = leader, isr, p.LeaderEpoch+1 })
}

// isolate cuts a broker off from the others, or heals it, and lets the fetches
// that were under way run out.
func (w *world) isolate(id int32, cut bool) {
	w.mu.Lock()
	w.cut[id] = cut
	w.mu.Unlock()
	w.sleep(2 * fetchWait)
}

// spy shows the followers' fetches to fn.
func (w *world) spy(fn func(*kmsg.FetchRequest)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spying = fn
}

func (w *world) sleep(d time.Duration) {
	time.Sleep(d)
	w.settle()
}

// proposal is an AlterPartition of one partition.
type proposal struct {
	kmsg.AlterPartitionRequestTopicPartition
	reply chan *kerr.Error
}

func (p proposal) isr() (ids []int32) {
	for _, member := range p.NewEpochISR {
		ids = append(ids, member.BrokerID)
	}
	return ids
}

// expectProposal returns the proposal that is waiting, which must be for isr.
func (w *world) expectProposal(isr ...int32) proposal {
	w.t.Helper()
	w.settle()
	select {
	case p := <-w.proposals:
		if !slices.Equal(p.isr(), isr) {
			w.t.Fatalf("the leader proposed %v, want %v", p.isr(), isr)
		}
		return p
	default:
		w.t.Fatalf("the leader proposed nothing, want %v", isr)
		return proposal{}
	}
}

func (w *world) expectNoProposal() {
	w.t.Helper()
	if w.settle(); len(w.proposals) > 0 {
		w.t.Fatalf("the leader proposed %v", (<-w.proposals).isr())
	}
}

func (w *world) answer(p proposal, code *kerr.Error) {
	p.reply <- code
	w.sleep(100 * time.Millisecond) // Past any back-off.
}

type peers struct {
	w        *world
	from, to int32
}

func (p peers) Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	t := req.(*kmsg.AlterPartitionRequest).Topics[0]
	asked := proposal{t.Partitions[0], make(chan *kerr.Error, 1)}
	select {
	case p.w.proposals <- asked:
	default:
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case code := <-asked.reply:
		answer := kmsg.AlterPartitionResponseTopicPartition{Partition: asked.Partition}
		if code != nil {
			answer.ErrorCode = code.Code
		}
		return &kmsg.AlterPartitionResponse{Topics: []kmsg.AlterPartitionResponseTopic{
			{TopidID: t.TopicID, Partitions: []kmsg.AlterPartitionResponseTopicPartition{answer}},
		}}, nil
	}
}

func (p peers) reach(id int32) *broker {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	if p.w.cut[p.from] || p.w.cut[id] {
		return nil
	}
	return p.w.brokers[id]
}

func (p peers) Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error) {
	if b := p.reach(id); b != nil {
		if resp, err := b.api.Call(ctx, auth.Self, "", req); p.reach(id) == b {
			return resp, err
		}
	}
	return nil, kerr.NetworkException
}

func (p peers) Dial(_ context.Context, id int32) (follow.Conn, error) {
	p.to = id
	return p, nil
}

func (p peers) Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	p.w.mu.Lock()
	if p.w.spying != nil {
		p.w.spying(req.(*kmsg.FetchRequest))
	}
	p.w.mu.Unlock()
	return p.Broker(ctx, p.to, req)
}

func (peers) Close() error { return nil }

func build(edit func(*batch.Builder), values ...string) batch.Batch {
	var b batch.Builder
	if edit != nil {
		edit(&b)
	}
	for _, v := range values {
		b.Add(time.Now().UnixMilli(), []byte(v[:1]), []byte(v))
	}
	return b.Build()
}

// write is a produce to one partition whose outcome may be still to come.
type write struct {
	*replica.Write
	w    *world
	done chan struct{}
}

func (b *broker) submit(partition int32, r *replica.Produce, records []byte) write {
	p, err := b.Find(replica.Ref{Topic: topic, Partition: partition}, nil)
	r.Timeout, r.Writes = time.Minute, []replica.Write{{Partition: p, Err: err, Records: records}}
	result := write{&r.Writes[0], b.w, make(chan struct{})}
	go func() {
		defer close(result.done)
		if b.Produce(b.w.t.Context(), r) {
			r.Await(b.w.t.Context())
		}
	}()
	b.w.settle()
	return result
}

func (b *broker) produce(acks int16, values ...string) write {
	return b.submit(0, &replica.Produce{Acks: acks}, build(nil, values...))
}

func (r write) expect(want error) {
	r.w.t.Helper()
	r.w.settle()
	select {
	case <-r.done:
		expectError(r.w.t, r.Err, want)
	default:
		r.w.t.Fatalf("the write is still waiting, want %v", want)
	}
}

func (r write) expectWaiting() {
	r.w.t.Helper()
	r.w.settle()
	select {
	case <-r.done:
		r.w.t.Fatalf("the write ended with %v, want it to wait", r.Err)
	default:
	}
}

// fetchRequest asks a consumer's question of partition 0, with no wait.
func fetchRequest(offset int64) *kmsg.FetchRequest {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req.Version, req.MinBytes = 15, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func (w *world) followerRequest(id int32, offset int64) *kmsg.FetchRequest {
	req := fetchRequest(offset)
	req.ReplicaState.ID, req.ReplicaState.Epoch = id, w.image.Broker(id).Epoch
	return req
}

func (b *broker) call(req *kmsg.FetchRequest) *kmsg.FetchResponse {
	resp, err := b.api.Call(b.w.t.Context(), auth.Self, "", req)
	if err != nil {
		b.w.t.Error(err)
	}
	return resp.(*kmsg.FetchResponse)
}

// park sends a fetch that may wait a minute.
func (b *broker) park(req *kmsg.FetchRequest) chan *kmsg.FetchResponse {
	answer := make(chan *kmsg.FetchResponse, 1)
	req.MaxWaitMillis = 60_000
	go func() { answer <- b.call(req) }()
	b.w.settle()
	return answer
}

func (w *world) answered(parked chan *kmsg.FetchResponse) *kmsg.FetchResponse {
	w.t.Helper()
	if w.settle(); len(parked) == 0 {
		w.t.Fatal("the fetch is still parked")
	}
	return <-parked
}

func (w *world) expectParked(parked chan *kmsg.FetchResponse) {
	w.t.Helper()
	if w.settle(); len(parked) > 0 {
		w.t.Fatalf("the fetch was answered with %+v", <-parked)
	}
}

func first(resp *kmsg.FetchResponse) kmsg.FetchResponseTopicPartition {
	return resp.Topics[0].Partitions[0]
}

func (b *broker) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	return first(b.call(req))
}

// fetchAs plays a follower that has everything below offset.
func (b *broker) fetchAs(id int32, offset int64) kmsg.FetchResponseTopicPartition {
	defer b.w.settle()
	return b.fetch(b.w.followerRequest(id, offset))
}

// values lists the records in some batches, with markers as "|".
func values(t testing.TB, data []byte) string {
	t.Helper()
	var all []string
	for len(data) > 0 {
		b, rest, err := batch.Cut(data)
		check(t, err)
		if data = rest; b.IsControl() {
			all = append(all, "|")
			continue
		}
		check(t, b.Each(func(r batch.Record) error {
			all = append(all, string(r.Value))
			return nil
		}))
	}
	return strings.Join(all, " ")
}

// committed returns what a consumer reads from the start.
func (b *broker) committed() string {
	b.w.t.Helper()
	var data []byte
	for offset := b.offset(replica.Earliest, -2); ; {
		p := b.fetch(fetchRequest(offset))
		check(b.w.t, kerr.ErrorForCode(p.ErrorCode))
		if len(p.RecordBatches) == 0 {
			return values(b.w.t, data)
		}
		data = append(data, p.RecordBatches...)
		for rest := p.RecordBatches; len(rest) > 0; {
			var last batch.Batch
			last, rest, _ = batch.Cut(rest)
			offset = int64(last.NextOffset())
		}
	}
}

func (b *broker) partition() *replica.Partition {
	b.w.t.Helper()
	p, err := b.Find(replica.Ref{Topic: topic}, nil)
	check(b.w.t, err)
	return p
}

func (b *broker) offset(timestamp int64, asker int32) int64 {
	b.w.t.Helper()
	match, err := b.partition().ListOffset(replica.OffsetQuery{Timestamp: timestamp, LeaderEpoch: -1, Replica: asker})
	check(b.w.t, err)
	return int64(match.Offset)
}

func (b *broker) end() int64 { return b.offset(replica.Latest, -2) }

func (b *broker) directories() int {
	b.w.t.Helper()
	names, err := b.disk.List("/data")
	check(b.w.t, err)
	return len(names)
}

func (b *broker) leader() *replica.Leader {
	b.w.t.Helper()
	l, err := b.Leader(orders)
	check(b.w.t, err)
	return l
}

func (b *broker) expectHighWatermark(want protocol.Offset) {
	b.w.t.Helper()
	o, err := b.leader().Offsets()
	check(b.w.t, err)
	expect(b.w.t, "the high watermark", o.HighWatermark, want)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func expectError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func expectCode(t testing.TB, got int16, want error) {
	t.Helper()
	expectError(t, kerr.ErrorForCode(got), want)
}
