package lifecycle

import (
	"testing"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestACleanMarkIsGoodForOneStart(t *testing.T) {
	for seed := range uint64(20) {
		disk := vfs.NewMem()
		must(t, vfs.MakeDir(disk, "/data"))
		take := func(wantEpoch int64) Predecessor {
			t.Helper()
			p, err := Marks{disk, "/data"}.Take()
			if err != nil || p.CleanEpoch != wantEpoch {
				t.Fatalf("seed %d: took %+v, %v; want epoch %d", seed, p, err, wantEpoch)
			}
			return p
		}
		take(-1)
		first := protocol.NewUUID()
		must(t, Marks{disk, "/data"}.Registered(first, 5))
		disk = disk.Kill()
		if p := take(-1); p.Incarnation != first {
			t.Fatalf("the predecessor is %s, want %s", p.Incarnation, first)
		}
		must(t, Marks{disk, "/data"}.Stopped(9))
		disk = disk.Crash(seed)
		take(9)
		disk = disk.Crash(seed)
		take(-1)
	}
}

func TestAnUnreadableMarkIsUnclean(t *testing.T) {
	disk := vfs.NewMem()
	must(t, vfs.MakeDir(disk, "/data"))
	must(t, vfs.WriteFile(disk, "/data/"+cleanFile, []byte("junk")))
	must(t, vfs.WriteFile(disk, "/data/"+incarnationFile, nil))
	if p, err := (Marks{disk, "/data"}).Take(); err != nil || p != (Predecessor{CleanEpoch: -1}) {
		t.Fatalf("took %+v, %v", p, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
