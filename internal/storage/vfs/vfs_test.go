package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, disk FS, name, contents string) File {
	t.Helper()
	file, err := disk.Create(name)
	must(t, err)
	_, err = file.WriteAt([]byte(contents), 0)
	must(t, err)
	return file
}

// show describes a directory of files as "name=contents ...".
func show(t *testing.T, disk FS, dir string) string {
	t.Helper()
	names, err := disk.List(dir)
	must(t, err)
	for i, name := range names {
		data, err := ReadFile(disk, filepath.Join(dir, name))
		must(t, err)
		names[i] = fmt.Sprintf("%s=%s", name, strings.ReplaceAll(string(data), "\x00", "_"))
	}
	return strings.Join(names, " ")
}

func TestMemBehavesAsOS(t *testing.T) {
	for name, disk := range map[string]FS{"os": OS{}, "mem": NewMem()} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "x", "y")
			in := func(name string) string { return filepath.Join(dir, name) }
			_, openErr := disk.Open(in("a"))
			_, createErr := disk.Create(in("a"))
			_, listErr := disk.List(dir)
			for i, err := range []error{openErr, createErr, listErr, disk.Remove(dir), disk.Rename(dir, dir+"2")} {
				if !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("call %d on a missing name: %v", i, err)
				}
			}
			must(t, errors.Join(disk.RemoveAll(dir), MakeDir(disk, dir), WriteFile(disk, in("c"), []byte("long"))))
			must(t, create(t, disk, in("c"), "c").Close())

			file := create(t, disk, in("a"), "hello")
			_, err := file.WriteAt([]byte("!"), 5)
			must(t, errors.Join(err, file.Truncate(3), file.Truncate(4), file.Sync(), disk.Rename(in("a"), in("b"))))
			if got := show(t, disk, dir); got != "b=hel_ c=c" {
				t.Errorf("the directory holds %s", got)
			}
			must(t, disk.Rename(in("c"), in("b")))
			buffer := make([]byte, 9)
			if n, err := file.ReadAt(buffer, 1); string(buffer[:n]) != "el\x00" || !errors.Is(err, io.EOF) {
				t.Errorf("a replaced file reads as %q, %v", buffer[:n], err)
			}
			must(t, file.Close())
			if _, err := file.WriteAt(buffer, 0); !errors.Is(err, fs.ErrClosed) {
				t.Errorf("writing a closed file: %v", err)
			}

			lock, err := disk.Lock(dir)
			must(t, err)
			if _, err := disk.Lock(dir); !errors.Is(err, ErrLocked) {
				t.Errorf("locking twice: %v", err)
			}
			must(t, lock.Close())
			lock, err = disk.Lock(dir)
			must(t, err)
			must(t, lock.Close())

			if space, err := disk.Space(dir); err != nil || space.Free <= 0 || space.Free > space.Total {
				t.Errorf("the space is %+v, %v", space, err)
			}
			must(t, disk.RemoveAll(dir))
			if got := show(t, disk, filepath.Dir(dir)); got != "" {
				t.Errorf("%s is left", got)
			}
		})
	}
}

// outcomes returns every state that crashes leave after some work.
func outcomes(t *testing.T, work func(*Mem)) []string {
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		disk := NewMem()
		must(t, WriteFile(disk, "a", []byte("old")))
		work(disk)
		seen[show(t, disk.Crash(seed), "/")] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestCrashOutcomes(t *testing.T) {
	for want, work := range map[string]func(*Mem){
		"a=new":       func(m *Mem) { must(t, WriteFile(m, "a", []byte("new"))) },
		"a=old|b=old": func(m *Mem) { must(t, m.Rename("a", "b")) },
		"|a=old|a=old b=x|b=x": func(m *Mem) {
			must(t, errors.Join(create(t, m, "b", "x").Sync(), m.Remove("a")))
		},
		"a=old|a=old1|a=old12|a=old_|a=old_2|a=old__": func(m *Mem) {
			file, err := m.Open("a")
			must(t, err)
			_, err = file.WriteAt([]byte("12"), 3)
			must(t, err)
		},
	} {
		if got := strings.Join(outcomes(t, work), "|"); got != want {
			t.Errorf("crashes leave %s, want %s", got, want)
		}
	}
}

func TestKillLosesNothingAndSyncsNothing(t *testing.T) {
	old := NewMem()
	_, err := old.Lock("/")
	must(t, err)
	file := create(t, old, "a", "unsynced")
	must(t, old.SyncDir("/"))
	disk := old.Kill()
	if err := file.Sync(); !errors.Is(err, ErrCrashed) {
		t.Errorf("the dead process synced: %v", err)
	}
	_, err = disk.Lock("/")
	must(t, err)
	if before, after := show(t, disk, "/"), show(t, disk.Crash(0), "/"); before != ".lock= a=unsynced" || after != ".lock= a=" {
		t.Errorf("after the kill %s, after the crash %s", before, after)
	}
}

func TestInjectedFaults(t *testing.T) {
	disk, fault := NewMem(), errors.New("fault")
	file := create(t, disk, "a", "12")
	must(t, file.Sync())
	disk.Inject(func(op Op, _ string) error { return map[Op]error{OpWrite: fault, OpSync: fault}[op] })
	if _, err := file.WriteAt([]byte("3456"), 2); !errors.Is(err, fault) || show(t, disk, "/") != "a=1234" {
		t.Errorf("a failed write gave %v and left %s", err, show(t, disk, "/"))
	}
	if err := file.Sync(); !errors.Is(err, fault) || show(t, disk, "/") != "a=12" {
		t.Errorf("a failed sync gave %v and left %s", err, show(t, disk, "/"))
	}
}

func TestFullDisk(t *testing.T) {
	disk := NewMem()
	disk.SetCapacity(5)
	must(t, WriteFile(disk, "a", []byte("123")))
	if err := WriteFile(disk, "a", []byte("456")); !IsFull(err) || show(t, disk, "/") != "a=123" {
		t.Errorf("a replacement that does not fit gave %v and left %s", err, show(t, disk, "/"))
	}
	must(t, errors.Join(disk.Remove("a"), WriteFile(disk, "b", []byte("12345"))))
	if disk.OpenFiles() != 0 {
		t.Errorf("%d files are open", disk.OpenFiles())
	}
}
