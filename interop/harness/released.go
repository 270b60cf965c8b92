package harness

import (
	"os/exec"
	"path/filepath"
)

// lastRelease is the commit that a cluster must upgrade from node by node.
const lastRelease = "313b907fad20df61b5f7ce02ff4666f12b407a0f"

// ReleasedBinary returns the path of a millrace binary built from the last release,
// which must be in the clone's history.
func ReleasedBinary(t T) string {
	t.Helper()
	return filepath.Join(cached(t, "released", []string{lastRelease}, func(dir string) {
		git, source := Require(t, "git", "Git"), t.TempDir()
		archive := filepath.Join(t.TempDir(), "source.tar")
		if exec.Command(git, "-C", Path(t, "."), "archive", "--output", archive, lastRelease).Run() != nil {
			missing(t, "commit "+lastRelease+" is not in this clone", "its whole history, with git fetch --unshallow")
		}
		Output(t, exec.Command(Require(t, "tar", "tar"), "-x", "-f", archive, "-C", source))
		build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "millrace"), "./cmd/millrace")
		build.Dir = source
		outputWithin(t, setUpLimit, build)
	}), "millrace")
}
