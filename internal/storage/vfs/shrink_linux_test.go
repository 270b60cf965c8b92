package vfs

import (
	"os"
	"path/filepath"
	"testing"
)

const largeSize = 3*shrinkStep + 5

func largeFile(t *testing.T) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(name, make([]byte, largeSize), fileMode); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestADeletedFileIsFreedInStepsUnlessSomeoneCanReadIt(t *testing.T) {
	if os.Getpagesize() != 4096 {
		t.Skip("files are freed at once here")
	}
	for keeper, want := range map[string]int64{"nobody": shrinkStep, "a hard link": largeSize, "a reader": largeSize} {
		t.Run(keeper, func(t *testing.T) {
			name := largeFile(t)
			file, err := OS{}.Open(name)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			switch keeper {
			case "a hard link":
				err = os.Link(name, name+".backup")
			case "a reader":
				var reader *os.File
				reader, err = os.Open(name)
				defer reader.Close()
			}
			if err != nil {
				t.Fatal(err)
			}
			if err := os.Remove(name); err != nil {
				t.Fatal(err)
			}
			shrinkOrphan(file.OS())
			if size, err := file.Size(); size != want {
				t.Errorf("%d bytes are left (%v), want %d", size, err, want)
			}
		})
	}
}

func TestRemovingATreeSparesWhatItLinksTo(t *testing.T) {
	name, tree := largeFile(t), t.TempDir()
	for link, err := range map[string]error{
		"hard":      os.Link(name, filepath.Join(tree, "hard")),
		"symbolic":  os.Symlink(name, filepath.Join(tree, "symbolic")),
		"directory": os.Symlink(filepath.Dir(name), filepath.Join(tree, "directory")),
	} {
		if err != nil {
			t.Fatal(link, err)
		}
	}
	if err := (OS{}).RemoveAll(tree); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Lstat(tree); err == nil {
		t.Error("the tree is still there")
	}
	if info, err := os.Stat(name); err != nil || info.Size() != largeSize {
		t.Errorf("the file outside it is now %v, %v", info, err)
	}
}
