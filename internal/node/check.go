package node

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

// Check returns why Start would refuse the settings. It binds no port and writes
// nothing, so it can run beside the node itself.
func Check(cfg *config.Node, console ConsoleOptions) error {
	n := &Node{cfg: cfg, log: slog.New(slog.DiscardHandler)}
	n.web.options = console
	for _, step := range []func() error{n.readSecurity, n.placeConsole, n.checkMonitor, n.checkDataDir} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) checkDataDir() error {
	d := &dataDir{path: n.cfg.DataDir, fs: vfs.OS{}}
	names, err := d.fs.List(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !slices.Contains(names, identityFile) {
		return d.checkOurs()
	}
	if err := d.load(n.cfg.ID); err != nil {
		return err
	}
	return d.checkCluster(n.cfg)
}
