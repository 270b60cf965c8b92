package controller

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// batchRecords is the size at which a long operation starts another batch.
	// Operations order their writes so that the log may end after any of them.
	batchRecords = 10_000
	// founderWait bounds how long the first topics wait for the voters to
	// register as brokers, which some never do.
	founderWait = 3 * time.Second
	// fullReplication is the factor that defaults grow to.
	fullReplication = 3
)

// machine makes the decisions of one term. It has no I/O, clock or goroutine.
type machine struct {
	static         *config.Values
	sessionTimeout time.Duration
	random         *rand.Rand

	// image includes everything written, whether or not it has committed.
	image *metadata.Image
	out   output

	now           time.Time
	sessions      map[int32]*session
	goneAt        map[int32]protocol.Offset // Where a refused connection fenced each broker.
	ends          map[protocol.PartitionID]map[int32]logEnd
	nextRebalance time.Time
	founders      int
	foundersBy    time.Time
	moves         moves
}

// output is what operations leave for the loop to carry out.
type output struct {
	batches [][]metadata.Record
	events  []event
}

type event struct {
	level   slog.Level
	message string
	attrs   []slog.Attr
}

// newMachine takes over a cluster whose whole log is in image, and founds it if
// that is empty.
func newMachine(o Options, image *metadata.Image, now time.Time, random *rand.Rand) *machine {
	m := &machine{
		static: o.Static, sessionTimeout: o.SessionTimeout, random: random,
		image: image, now: now, sessions: map[int32]*session{}, goneAt: map[int32]protocol.Offset{},
		ends: map[protocol.PartitionID]map[int32]logEnd{},
	}
	m.nextRebalance = now.Add(m.rebalanceInterval())
	if image.TopicCount() == 0 {
		m.founders, m.foundersBy = min(o.Voters, fullReplication), now.Add(founderWait)
	}
	if image.Feature(metadata.MetadataVersion) == 0 {
		m.found(o.ClusterID())
	}
	for b := range image.Brokers() {
		if !b.Fenced {
			m.renew(b.ID, -1)
		}
	}
	m.identify(o.ClusterName)
	m.shareMinISR()
	m.resumeMoves()
	// The last controller may have stopped between two batches of one operation.
	m.electLeaderless()
	m.widenInternalTopics()
	return m
}

func (m *machine) found(id protocol.UUID) {
	var records []metadata.Record
	if m.image.ClusterID.IsZero() {
		records = append(records, metadata.Record{ClusterID: &id})
	}
	for _, f := range metadata.SupportedFeatures() {
		records = append(records, metadata.Record{Feature: &metadata.Feature{Name: f.Name, Level: f.Max}})
	}
	m.write(records...)
}

// write applies records, which will commit together or not at all.
func (m *machine) write(records ...metadata.Record) {
	if len(records) == 0 {
		return
	}
	image, _, err := m.image.Apply(records)
	if err != nil {
		panic(fmt.Sprintf("the controller decided on a record that does not apply: %v", err))
	}
	m.image = image
	if last := len(m.out.batches) - 1; last >= 0 && len(m.out.batches[last])+len(records) <= batchRecords {
		m.out.batches[last] = append(m.out.batches[last], records...)
	} else {
		m.out.batches = append(m.out.batches, records)
	}
}

// withinLimit runs an operation that only writes, and undoes it if it takes the metadata
// past its limit.
func withinLimit[T any](operation func(*machine) (T, error)) func(*machine) (T, error) {
	return func(m *machine) (result T, err error) {
		image, earlier := m.image, m.takeOutput()
		own, err := operation(m)
		if size := m.image.Bytes(); size > metadata.MaxBytes && size > image.Bytes() {
			m.image, m.out = image, earlier
			return result, protocol.Errorf(kerr.PolicyViolation, "the change would take the cluster's metadata to %d bytes, and the limit is %d; "+
				"delete topics, settings or ACLs that are not needed", size, metadata.MaxBytes)
		}
		m.out = output{append(earlier.batches, m.out.batches...), append(earlier.events, m.out.events...)}
		return own, err
	}
}

// writeEach is write for records that need not commit together.
func (m *machine) writeEach(records []metadata.Record) {
	for batch := range slices.Chunk(records, batchRecords) {
		m.write(batch...)
	}
}

func (m *machine) report(level slog.Level, message string, attrs ...slog.Attr) {
	m.out.events = append(m.out.events, event{level, message, attrs})
}

func (m *machine) takeOutput() output {
	out := m.out
	m.out = output{}
	return out
}

// settings are those that the whole cluster shares.
func (m *machine) settings() *config.Values { return m.image.ClusterSettings(m.static) }

// advance moves the machine's time to now and does what has fallen due.
func (m *machine) advance(now time.Time) {
	if pause := now.Sub(m.now); pause > m.sessionTimeout/2 {
		// The deadline is never this far off, so the controller itself was
		// stopped. The brokers' silence meanwhile says nothing about them.
		for _, s := range m.sessions {
			s.lastContact = s.lastContact.Add(pause)
		}
	}
	m.now = now
	m.expireSessions()
	if !now.Before(m.nextRebalance) {
		m.forgetEnds()
		m.rebalanceLeaders()
	}
}

// deadline is the latest time for the next advance.
func (m *machine) deadline() time.Time {
	next := m.now.Add(m.sessionTimeout / 4)
	earlier := func(t time.Time) {
		if t.Before(next) {
			next = t
		}
	}
	for _, s := range m.sessions {
		earlier(s.lastContact.Add(m.sessionTimeout))
	}
	earlier(m.nextRebalance)
	if m.awaitingFounders() {
		earlier(m.foundersBy)
	}
	return next
}

// awaitingFounders reports whether topics created now would miss brokers that
// are about to join a new cluster.
func (m *machine) awaitingFounders() bool {
	if !m.now.Before(m.foundersBy) {
		return false
	}
	active := 0
	for b := range m.image.Brokers() {
		if b.Active() {
			active++
		}
	}
	return active < m.founders
}

func (m *machine) newUUID() (id protocol.UUID) {
	// Command-line tools would take a leading dash for a flag.
	for id.IsZero() || id.String()[0] == '-' {
		for i := range id {
			id[i] = byte(m.random.Uint32())
		}
	}
	return id
}
