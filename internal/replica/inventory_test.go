package replica

import (
	"maps"
	"testing"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func reload(t *testing.T, disk vfs.FS) (*inventory, bool) {
	t.Helper()
	v := newInventory(disk, "/inventory")
	whole, err := v.load()
	if err != nil {
		t.Fatal(err)
	}
	return v, whole
}

func TestTheInventoryKeepsTheLastWordAndStaysSmall(t *testing.T) {
	disk := vfs.NewMem()
	v, whole := reload(t, disk)
	if whole {
		t.Error("a missing inventory passes for an empty one")
	}
	kept, dropped := protocol.PartitionID{Partition: 1}, protocol.PartitionID{Partition: 2}
	v.set(dropped, commitlog.Reach{End: 1})
	for end := range protocol.Offset(3 * inventorySlack) {
		if v.set(kept, commitlog.Reach{Truncations: 2, Start: 1, End: end}); end == 5 {
			v.set(dropped, notHeld)
		}
		if err := v.save(); err != nil {
			t.Fatal(err)
		}
	}
	again, whole := reload(t, disk.Crash(0))
	want := map[protocol.PartitionID]commitlog.Reach{kept: {Truncations: 2, Start: 1, End: 3*inventorySlack - 1}}
	if !whole || !maps.Equal(again.saved, want) || again.records > inventorySlack+4 {
		t.Errorf("%d records hold %v (whole: %v)", again.records, again.saved, whole)
	}
}

func FuzzInventory(f *testing.F) {
	f.Add(appendInventory(nil, map[protocol.PartitionID]commitlog.Reach{{Partition: 1}: {End: 7}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		disk := vfs.NewMem()
		if err := vfs.WriteFile(disk, "/inventory", data); err != nil {
			t.Fatal(err)
		}
		v, _ := reload(t, disk)
		v.set(protocol.PartitionID{Partition: 9}, commitlog.Reach{End: 1})
		if err := v.save(); err != nil {
			t.Fatal(err)
		}
		if again, whole := reload(t, disk); !whole || !maps.Equal(again.saved, v.saved) {
			t.Fatalf("saved %v, and read %v (whole: %v)", v.saved, again.saved, whole)
		}
	})
}
