package replica

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// reportInterval is how often a report is repeated until the metadata agrees. A new
	// controller knows nothing of the logs' ends.
	reportInterval      = time.Second
	maxReportsInRequest = 5000
)

// condition is a replica's health as last examined. It is immutable, and is read without
// the partition's lock, which a hung disk may never release.
type condition struct {
	health   metadata.Health
	cause    string
	holes    []commitlog.Span
	newEpoch bool
	// end is the log's during a leader epoch that has no leader.
	end   *peer.LogEnd
	epoch protocol.LeaderEpoch
}

var healthy = &condition{}

const stalledCause = "a call to the disk has taken longer than log.dir.stall.timeout.ms"

var errStalled = protocol.Errorf(kerr.KafkaStorageError, "%s; check the disk", stalledCause)

func (p *Partition) health() (metadata.Health, string) {
	c := p.condition.Load()
	if p.stalls.Load() > 0 && c.health != metadata.Short {
		return metadata.Failed, stalledCause
	}
	return c.health, c.cause
}

// wantsOpening reports whether the controller is waiting to hear of the log.
func (p *Partition) wantsOpening(r *role) bool {
	state := r.state
	return state != nil && p.m.cluster.Load().reportsHealth() &&
		(state.Health(p.m.opts.NodeID) != metadata.Serving || state.Leader == metadata.NoLeader && len(state.Replicas) > 1)
}

// storageError returns err, after noting what it says of the replica's health. The
// caller holds mu.
func (p *Partition) storageError(err error) error {
	if p.retired != nil || !errors.Is(err, kerr.KafkaStorageError) {
		return err
	}
	_, damage := errors.AsType[*commitlog.DamageError](err)
	offline := p.log == nil || p.log.Err() != nil
	if p.failure == nil && p.loss == nil && (offline || !damage) {
		p.failure = err
		p.m.opts.Logger.Error("A replica has failed", "partition", p.name(), "error", err)
		// Version 1 can only give up all of a broker's replicas.
		if l := p.leader.Load(); p.log != nil && offline && !p.m.cluster.Load().reportsHealth() && (p.source != nil || l != nil && len(l.set.isr) > 1) {
			p.m.spawn(p.m.opts.DiskFailed)
		}
	}
	p.examine()
	return err
}

// noteError is storageError for a caller that used the log without the lock.
func (p *Partition) noteError(log *commitlog.Log, err error) {
	if errors.Is(err, kerr.KafkaStorageError) && p.lockSoon() {
		defer p.mu.Unlock()
		if p.log == log {
			_ = p.storageError(err)
		}
	}
}

// examine works out the replica's health, tells the controller what it lacks, and has
// any fault mended. The caller holds mu.
func (p *Partition) examine() {
	r, c := p.adopted, condition{epoch: p.epoch}
	if r.state == nil {
		return
	}
	if p.log != nil {
		c.holes = p.log.Holes()
	}
	switch {
	case p.loss != nil:
		lost, _ := p.log.Short()
		c.health, c.cause, c.holes = metadata.Short, p.loss.Error(), append(c.holes, lost)
	case p.failure != nil:
		c.health, c.cause = metadata.Failed, p.failure.Error()
	case p.log == nil:
	case len(c.holes) > 0 || p.log.Unsure():
		c.health, c.cause = metadata.Damaged, "stored records cannot be read"
	}
	c.newEpoch = r.leader != nil && r.leader.ended && p.log != nil
	if p.log != nil && r.state.Leader == metadata.NoLeader && len(r.state.Replicas) > 1 {
		o := p.log.Offsets()
		if c.end = (&peer.LogEnd{Epoch: p.log.LastEpoch(), Offset: o.End}); o.Start < o.End {
			c.end.Epoch = p.log.EpochAt(o.End - 1)
		}
	}
	if c.health == metadata.Serving && !c.newEpoch && c.end == nil {
		p.condition.Store(healthy)
	} else {
		p.condition.Store(new(c))
	}
	p.m.consider(p)
	if c.health != metadata.Serving {
		p.startMending()
	}
}

// report returns what the controller has yet to act on, if anything.
func (p *Partition) report() (peer.Report, bool) {
	r, c := p.role.Load(), p.condition.Load()
	health, _ := p.health()
	// A log that nobody has opened yet cannot say that an old fault is over.
	if r.state == nil || health == metadata.Serving && !p.opened.Load() || !p.m.cluster.Load().reportsHealth() {
		return peer.Report{}, false
	}
	report := peer.Report{TopicID: p.topic.id, Partition: p.index, Health: health, LeaderEpoch: r.state.LeaderEpoch}
	if c.epoch == r.state.LeaderEpoch {
		report.NewEpoch, report.End = c.newEpoch, c.end
	}
	return report, report.NewEpoch || report.End != nil || health != r.state.Health(p.m.opts.NodeID)
}

// reporter holds the partitions that may have something to report.
type reporter struct {
	mu      sync.Mutex
	waiting map[*Partition]bool
	news    chan struct{}
	sending bool
}

func (m *Manager) consider(p *Partition) {
	if _, due := p.report(); !due {
		return
	}
	q := &m.reporter
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting[p] = true; q.sending {
		signal(q.news)
	} else {
		q.sending = true
		m.spawn(m.sendReports)
	}
}

func (q *reporter) due() (reports []peer.Report) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for p := range q.waiting {
		if report, due := p.report(); due {
			reports = append(reports, report)
		} else {
			delete(q.waiting, p)
		}
	}
	q.sending = len(reports) > 0
	return reports
}

func (m *Manager) sendReports() {
	for reports := m.reporter.due(); len(reports) > 0 && m.ctx.Err() == nil; reports = m.reporter.due() {
		for some := range slices.Chunk(reports, maxReportsInRequest) {
			ctx, cancel := context.WithTimeout(m.ctx, alterTimeout)
			// Whatever comes of it, the metadata shows what must be said again.
			_, _ = m.opts.Peers.Controller(ctx, &peer.ReportRequest{Broker: m.opts.NodeID, BrokerEpoch: m.cluster.Load().brokerEpoch, Reports: some})
			cancel()
		}
		if sleep(m.ctx, alterBackoff, nil) {
			sleep(m.ctx, reportInterval, m.reporter.news)
		}
	}
}

// Stalled takes a watchdog's word that a call on a file hangs, or has returned, and
// reports whether the file is one partition's. It does not block.
func (m *Manager) Stalled(path string, stalled bool) (ours bool) {
	relative, _ := filepath.Rel(m.opts.Dir, path) // If it fails, the name is not a log's.
	name, _, _ := strings.Cut(filepath.ToSlash(relative), "/")
	id, ours := parseLogName(strings.TrimSuffix(name, commitlog.RemovedSuffix))
	if p := m.held(id); ours && p != nil {
		if stalled {
			p.stalls.Add(1)
			m.opts.Logger.Error("A replica has failed", "partition", p.name(), "error", errStalled)
		} else if p.stalls.Add(-1) < 0 {
			p.stalls.Store(0) // The call was a predecessor's.
		}
		m.consider(p)
	}
	return ours
}

// Trouble is a replica that is not serving.
type Trouble struct {
	protocol.TopicPartition
	Health metadata.Health
	Cause  string
	Leads  bool
	// Unreadable has the offsets that this replica lacks, and Lost those of them that the
	// other replicas have all said that they lack too.
	Unreadable, Lost []commitlog.Span
}

// Troubles returns the replicas that are not serving, in order.
func (m *Manager) Troubles() (troubles []Trouble) {
	for _, p := range m.partitions() {
		if health, cause := p.health(); health != metadata.Serving {
			t := Trouble{TopicPartition: p.name(), Health: health, Cause: cause, Leads: p.role.Load().leader != nil, Unreadable: p.condition.Load().holes}
			if lost := p.lost.Load(); lost != nil && health == metadata.Damaged {
				t.Lost = *lost
			}
			troubles = append(troubles, t)
		}
	}
	slices.SortFunc(troubles, func(a, b Trouble) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return troubles
}
