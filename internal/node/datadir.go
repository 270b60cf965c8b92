package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// A directory starts in format 1, and enters format 2, with its journal and inventory,
	// once the cluster is at version 2.
	firstFormat, dataFormat = 1, 2
	identityFile            = "millrace.json"
	kafkaIdentityFile       = "meta.properties"
)

// identity says whose a data directory is. It is JSON so that an operator, and
// every later build, can read it.
type identity struct {
	Format      int           `json:"format"`
	NodeID      int32         `json:"nodeId"`
	DirectoryID protocol.UUID `json:"directoryId"`
	// ClusterID is zero until the node has founded or joined a cluster.
	ClusterID protocol.UUID `json:"clusterId,omitzero"`
	// Founding tells that cluster from a later one with the same id.
	Founding protocol.UUID `json:"founding,omitzero"`
	// MemberID stands for DirectoryID in the quorum once a metadata log has been lost.
	MemberID protocol.UUID `json:"memberId,omitzero"`
}

// dataDir is a locked and formatted data directory.
type dataDir struct {
	identity
	path   string
	fresh  bool // Formatted by this start.
	fs     vfs.FS
	saving vfs.Mutex
}

func (n *Node) openDataDir() error {
	d := &dataDir{path: n.cfg.DataDir, fs: n.disk.reserve}
	if err := vfs.MakeDir(n.disk.reserve, d.path); err != nil {
		return d.unusable(err)
	}
	// Look before locking, so that another program's directory stays untouched.
	if err := d.checkOurs(); err != nil {
		return err
	}
	lock, err := n.disk.reserve.Lock(d.path)
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("data directory %q is in use by another Millrace; stop that one, or choose another with --data-dir", d.path)
	}
	if err != nil {
		return d.unusable(err)
	}
	n.onStop(func(context.Context) error { return lock.Close() })
	if err := d.load(n.cfg.ID); err != nil {
		return err
	}
	if err := d.checkCluster(n.cfg); err != nil {
		return err
	}
	n.dir = d
	return nil
}

func (d *dataDir) checkCluster(cfg *config.Node) error {
	if want := cfg.ClusterID; !want.IsZero() && !d.ClusterID.IsZero() && want != d.ClusterID {
		return fmt.Errorf("data directory %q belongs to cluster %s, but cluster.id is %q; correct cluster.id, or choose another directory",
			d.path, d.ClusterID, cfg.ClusterName)
	}
	return nil
}

func (d *dataDir) checkOurs() error {
	names, err := d.fs.List(d.path)
	switch {
	case err != nil:
		return d.unusable(err)
	case slices.Contains(names, identityFile):
		return nil
	case slices.Contains(names, kafkaIdentityFile) && !slices.Contains(names, metadataDir):
		return fmt.Errorf("%q is the data directory of an Apache Kafka broker, which Millrace does not open; choose an empty directory with --data-dir or log.dirs", d.path)
	}
	for _, name := range names {
		// A new volume, or a format that was cut short, leaves these behind.
		if name != "lost+found" && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, identityFile) {
			return fmt.Errorf("%q holds %q but no %s, so it is not a Millrace data directory; choose an empty one with --data-dir or log.dirs",
				d.path, name, identityFile)
		}
	}
	return nil
}

func (d *dataDir) load(nodeID int32) error {
	file := filepath.Join(d.path, identityFile)
	text, err := vfs.ReadFile(d.fs, file)
	if errors.Is(err, fs.ErrNotExist) {
		d.identity, d.fresh = identity{Format: firstFormat, NodeID: nodeID, DirectoryID: protocol.NewUUID()}, true
		return d.save()
	}
	if err != nil {
		return d.unusable(err)
	}
	err = json.Unmarshal(text, &d.identity)
	switch {
	case d.Format > dataFormat:
		return fmt.Errorf("data directory %q has format %d, and this build reads up to %d; run a newer Millrace", d.path, d.Format, dataFormat)
	case err != nil || d.Format < 1 || d.DirectoryID.IsZero():
		return fmt.Errorf("%q is damaged; restore it from a backup, or start this node on an empty directory", file)
	case d.NodeID != nodeID:
		return fmt.Errorf("data directory %q belongs to node %d, not %d; set node.id=%[2]d, or choose another directory", d.path, d.NodeID, nodeID)
	}
	return nil
}

// setClusterID ties the directory to a cluster for good.
func (d *dataDir) setClusterID(id, founding protocol.UUID) error {
	switch {
	case d.ClusterID == id && d.Founding != founding:
		return quorum.ErrRefounded
	case d.ClusterID == id:
		return nil
	case !d.ClusterID.IsZero():
		return fmt.Errorf("data directory %q belongs to cluster %s, not %s; correct controller.quorum.voters, or choose an empty directory",
			d.path, d.ClusterID, id)
	}
	return d.change(func() { d.ClusterID, d.Founding = id, founding })
}

// describeForTools writes the file in which Kafka's add-controller looks for a directory's
// id. Millrace takes nothing from it.
func (d *dataDir) describeForTools(member protocol.UUID) error {
	d.saving.Lock()
	defer d.saving.Unlock()
	file := filepath.Join(d.path, kafkaIdentityFile)
	text := fmt.Sprintf("# For kafka-metadata-quorum. Millrace reads %s.\nversion=1\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n", identityFile, d.ClusterID, d.NodeID, member)
	if old, _ := vfs.ReadFile(d.fs, file); string(old) == text {
		return nil
	}
	return vfs.WriteFile(d.fs, file, []byte(text))
}

// enterFormat2 keeps older builds out, which would not read the journal.
func (d *dataDir) enterFormat2() error { return d.change(func() { d.Format = dataFormat }) }

func (d *dataDir) change(edit func()) error {
	d.saving.Lock()
	defer d.saving.Unlock()
	edit()
	return d.save()
}

func (d *dataDir) save() error {
	text, err := json.MarshalIndent(d.identity, "", "  ")
	if err == nil {
		err = vfs.WriteFile(d.fs, filepath.Join(d.path, identityFile), append(text, '\n'))
	}
	if err != nil {
		return d.unusable(err)
	}
	return nil
}

func (d *dataDir) unusable(err error) error {
	return fmt.Errorf("cannot use data directory %q (%w); check its permissions and free space, or choose another with --data-dir", d.path, err)
}
