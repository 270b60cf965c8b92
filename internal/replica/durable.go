package replica

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// This file keeps what a data directory has from format 2 on: the journal and the
// inventory. Until then each log is synced by itself, and vouches for nothing.

// maxDoubts is how many topics a registration names before it doubts them all.
const maxDoubts = 10_000

var errDiskFull = protocol.Errorf(kerr.KafkaStorageError, "the disk is full; free some space, and writes will resume")

// openFormat2 reads the inventory and the journal, and works out what is in doubt.
func (m *Manager) openFormat2() error {
	v := newInventory(m.opts.FS, filepath.Join(m.opts.Dir, inventoryName))
	whole, err := v.load()
	if err != nil {
		return err
	}
	j, err := m.openJournal()
	if err != nil {
		return err
	}
	m.files.UseVersion2()
	m.inventory.Store(v)
	m.journal.Store(j)

	doubted := map[protocol.UUID]bool{}
	for _, id := range v.ids() {
		if id.Partition == unsyncedTopic || !m.stored[id] {
			doubted[id.TopicID] = true
		}
		if id.Partition != unsyncedTopic {
			m.stored[id] = true
		}
	}
	for _, id := range j.Inherited() {
		m.stored[id] = true
	}
	if m.vouches = whole && !j.Damaged() && len(doubted) <= maxDoubts; !whole || j.Damaged() {
		m.opts.Logger.Warn("The inventory or the journal is damaged, so no replica here is taken for whole until it has been compared with the others",
			"inventory", whole, "journal", !j.Damaged())
	}
	for id := range doubted {
		m.doubts = append(m.doubts, id)
	}
	return nil
}

func (m *Manager) openJournal() (*journal.Journal, error) {
	return journal.Open(m.opts.FS, m.opts.Dir, config.JournalBytes.Get(m.opts.Settings), func() { signal(m.sealed) })
}

// Vouch says, for the broker's registration, which replicas still hold all that they
// ever acknowledged.
func (m *Manager) Vouch() protocol.RegistrationTags {
	return protocol.RegistrationTags{Checked: m.opts.Format2, Vouches: m.vouches, Doubts: m.doubts}
}

// keepDurable starts once the broker is registered in a cluster of version 2. It brings
// the directory to format 2, and then empties the journal as it fills.
func (m *Manager) keepDurable() {
	for {
		err := m.enterFormat2()
		if err == nil {
			break
		}
		m.opts.Logger.Warn("The data directory cannot be brought up to date; will retry", "error", err)
		if !sleep(m.ctx, tidyInterval, nil) {
			return
		}
	}
	for failing := false; m.ctx.Err() == nil; {
		err := m.drain()
		if err != nil && !failing && m.ctx.Err() == nil {
			m.opts.Logger.Warn("The journal cannot be emptied, so logs are synced one by one for now", "error", err)
		}
		if failing = err != nil; failing {
			sleep(m.ctx, time.Second, nil)
		} else if sleep(m.ctx, tidyInterval, m.sealed) {
			m.journal.Load().Seal()
		}
	}
}

func (m *Manager) enterFormat2() error {
	m.inventory.CompareAndSwap(nil, newInventory(m.opts.FS, filepath.Join(m.opts.Dir, inventoryName)))
	v := m.inventory.Load()
	if m.journal.Load() != nil && m.vouches {
		return nil
	}
	// The inventory is made from what is there.
	logs, err := listLogs(m.opts.FS, m.opts.Dir)
	if err != nil {
		return err
	}
	for id := range logs {
		p := m.held(id)
		if _, known := v.get(id); p != nil && !known && (p.stored || p.opened.Load()) {
			v.set(id, commitlog.Reach{})
		}
		if p != nil && !p.settings().durable {
			v.set(protocol.PartitionID{TopicID: id.TopicID, Partition: unsyncedTopic}, commitlog.Reach{})
		}
	}
	if err := v.save(); err != nil || m.journal.Load() != nil {
		return err
	}
	j, err := m.openJournal()
	if err == nil {
		err = m.opts.EnterFormat2()
	}
	if err == nil {
		m.files.UseVersion2()
		m.journal.Store(j)
	}
	return err
}

// noteUnsynced comes before a write that will be acknowledged without a sync.
func (m *Manager) noteUnsynced(t *topic) error {
	v := m.inventory.Load()
	if v == nil || t.unsynced.Load() {
		return nil
	}
	v.set(protocol.PartitionID{TopicID: t.id, Partition: unsyncedTopic}, commitlog.Reach{})
	err := v.save()
	t.unsynced.Store(err == nil)
	return err
}

// noteWritten makes sure that the inventory knows of a log that has been synced.
func (m *Manager) noteWritten(id protocol.PartitionID, log *commitlog.Log) error {
	v := m.inventory.Load()
	if v == nil {
		return nil
	}
	if reach, saved := v.get(id); saved && reach.End > 0 {
		return nil
	}
	m.noteReach(id, log)
	return v.save()
}

func (m *Manager) noteReach(id protocol.PartitionID, log *commitlog.Log) {
	v, reach := m.inventory.Load(), log.Reach()
	if _, short := log.Short(); v != nil && !short && reach != (commitlog.Reach{}) {
		v.set(id, reach)
	}
}

// evidence returns what is known of a log from outside its directory. The caller holds mu.
func (p *Partition) evidence() (e commitlog.Evidence, err error) {
	v, j := p.m.inventory.Load(), p.m.journal.Load()
	if v == nil || j == nil {
		return e, nil
	}
	if !p.stored && !p.opened.Load() {
		// Anything that is known is of a replica that was here before.
		if v.set(p.ID(), notHeld); j.Holds(p.ID()) {
			j.Seal()
			if err := p.m.drain(); j.Holds(p.ID()) {
				return e, errors.Join(errors.New("the journal still holds an earlier replica's records"), err)
			}
		}
		return e, nil
	}
	reach, listed := v.get(p.ID())
	if e.Reach = reach; p.vouched.Truncations >= reach.Truncations && p.vouched.End > 0 {
		e.Reach = p.vouched
	}
	e.Exists = listed
	e.Journal, err = j.Entries(p.ID())
	return e, err
}

// drain syncs the logs that the journal's sealed files hold, and frees those files.
func (m *Manager) drain() error {
	m.draining.Lock()
	defer m.draining.Unlock()
	return m.journal.Load().Drain(func(logs map[protocol.PartitionID]bool) error {
		var syncing errgroup.Group
		syncing.SetLimit(maxDiskCalls)
		for id := range logs {
			if p := m.held(id); p != nil && (p.stored || p.opened.Load()) {
				syncing.Go(p.securePatiently)
			}
		}
		if err := syncing.Wait(); err != nil {
			return err
		}
		return m.inventory.Load().save()
	})
}

var errHung = errors.New("a partition's disk does not answer")

// securePatiently gives up on a hung disk, so that the journal's other file stays in use.
func (p *Partition) securePatiently() error {
	if p.m.ctx.Err() != nil {
		return p.secure()
	}
	var err error
	if !p.m.patiently(p, func() { err = p.secure() }) {
		return errHung
	}
	return err
}

// secure makes the log durable without the journal.
func (p *Partition) secure() error {
	if p.closed {
		return nil
	}
	log, err := p.writtenLog()
	if log != nil {
		if err = log.Sync(log.Offsets().End); err == nil {
			p.m.noteReach(p.ID(), log)
		} else {
			p.noteError(log, err)
		}
	}
	if retired := p.role.Load().retired; retired != nil && retired != errStopping { //nolint:errorlint // Only this very error leaves the files in place.
		return nil
	}
	return err
}

// closeFormat2 empties the journal, once the logs are closed. If they all closed in
// order, nothing is in doubt any more.
func (m *Manager) closeFormat2(clean bool) error {
	v, j := m.inventory.Load(), m.journal.Load()
	if j == nil {
		return nil
	}
	defer j.Close()
	if !m.keeping {
		return nil // Nothing was opened, and the controller has not heard of the doubts.
	}
	j.Seal()
	_ = m.drain() // What stays in the journal is safe there.
	for _, id := range v.ids() {
		if clean && id.Partition == unsyncedTopic {
			v.set(id, notHeld)
		}
	}
	return v.save()
}
