package harness

import (
	"os"
	"os/exec"
)

// Python returns the command that runs a script, named from the repository's
// root, with the packages of interop/python/requirements.txt. They are
// installed once, into the user's cache.
func Python(t T, script string, args ...string) *exec.Cmd {
	t.Helper()
	const install = "Python 3.10 or later, with pip"
	python := Require(t, "python3", install)
	requirements := Path(t, "interop/python/requirements.txt")
	version := Output(t, exec.Command(python, "--version"))
	packages := cached(t, "python", []string{version, readFile(t, requirements)}, func(dir string) {
		if Run(t, exec.Command(python, "-m", "pip", "--version")).Wait() != 0 {
			missing(t, "python3 has no pip", install)
		}
		// Unlike a virtual environment, a plain directory survives being renamed.
		outputWithin(t, setUpLimit, exec.Command(python, "-m", "pip", "install", "--quiet", "--target", dir, "--requirement", requirements))
	})
	cmd := exec.Command(python, append([]string{"-u", Path(t, script)}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages)
	return cmd
}
