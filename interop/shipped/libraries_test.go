//go:build linux

package shipped

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

// user is a machine with no Go, and a temporary directory that can be watched.
type user struct {
	t         *testing.T
	home, tmp string
}

func newUser(t *testing.T, project string) user {
	u := user{t, t.TempDir(), t.TempDir()}
	noError(t, os.CopyFS(u.home, os.DirFS(harness.Path(t, project))))
	return u
}

func (u user) run(program string, args ...string) string {
	u.t.Helper()
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "go"))
		return err == nil
	})
	cmd := exec.Command(program, args...)
	cmd.Dir = u.home
	cmd.Env = append(os.Environ(), "PATH="+strings.Join(path, ":"), "TMPDIR="+u.tmp, "MAVEN_OPTS=-XX:TieredStopAtLevel=1")
	return succeed(u.t, cmd)
}

// maven has a local repository with the release in it and nothing else.
func (u user) maven(args ...string) string {
	u.t.Helper()
	repository := u.t.TempDir()
	noError(u.t, os.CopyFS(repository, os.DirFS(filepath.Join(*dist, "maven"))))
	return u.run(harness.Require(u.t, "mvn", "Apache Maven"), append(args, "--batch-mode", "--no-transfer-progress", "test",
		"-Dmaven.repo.local="+repository, "-Dmillrace.version="+version(u.t), "-DargLine=-XX:TieredStopAtLevel=1 -Djava.io.tmpdir="+u.tmp)...)
}

func (u user) expectNothingLeft() {
	harness.Eventually(u.t, func() error {
		left, _ := filepath.Glob(filepath.Join(u.tmp, "millrace*"))
		processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, process := range processes {
			if line, _ := os.ReadFile(process); strings.Contains(string(line), u.tmp) {
				left = append(left, string(line))
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("these are left: %q", left)
		}
		return nil
	})
}

func TestAMavenProjectTestsAStreamsApplication(t *testing.T) {
	u := newUser(t, "jvm/examples/streams")
	expectText(t, u.maven(), "Tests run: 5, Failures: 0, Errors: 0, Skipped: 0")
	u.expectNothingLeft()
	if pom := read(t, fmt.Sprintf("%s/maven/io/millrace/millrace-test/%s/millrace-test-%[2]s.pom", *dist, version(t))); strings.Contains(pom, "<dependency>") {
		t.Errorf("the library has dependencies:\n%s", pom)
	}
}

func TestASpringBootProjectTestsAListener(t *testing.T) {
	u := newUser(t, "jvm/examples/spring-boot")
	expectText(t, u.maven(), "Tests run: 1, Failures: 0, Errors: 0, Skipped: 0")
	u.expectNothingLeft()
}

// Each class is the README's test, and every other one also leaves a broker open.
func TestFiftyClassesInParallelForksLeaveNothing(t *testing.T) {
	u := newUser(t, "jvm/examples/streams")
	_, snippet, _ := strings.Cut(read(t, harness.Path(t, "README.md")), "```java\n")
	snippet, _, _ = strings.Cut(snippet, "```")
	const imports = `import io.millrace.test.*; import io.millrace.test.junit.*; import java.util.*; import org.junit.jupiter.api.*;
		import org.apache.kafka.clients.producer.*; import org.apache.kafka.common.serialization.*;
		import static org.junit.jupiter.api.Assertions.*;`
	for i := range 50 {
		name := fmt.Sprintf("Fork%dTest", i)
		opening := name + " {" + []string{"", "static { MillraceBroker.start(); }"}[i%2]
		write(t, filepath.Join(u.home, "src/test/java", name+".java"), imports+strings.Replace(snippet, "OrdersTest {", opening, 1))
	}
	expectText(t, u.maven("-Dtest=Fork*", "-DforkCount=5", "-DreuseForks=false"), "Tests run: 50, Failures: 0, Errors: 0, Skipped: 0")
	u.expectNothingLeft()
}

func TestPytestRunsFromANewEnvironment(t *testing.T) {
	u := newUser(t, "python/tests")
	u.run(harness.Require(t, "python3", "Python 3"), "-m", "venv", "env")
	u.run("env/bin/pip", "install", "pytest")
	u.run("env/bin/pip", "install", "--no-index", "--find-links", filepath.Join(*dist, "python"), "millrace")
	expectText(t, u.run("env/bin/millrace", "version"), "millrace "+version(t)+" ")
	expectText(t, u.run("env/bin/pytest", "--strict-markers", "test_broker.py"), " passed")
	u.expectNothingLeft()
}

func TestTheCommandInstallsFromAGitURL(t *testing.T) {
	const module = "github.com/millrace-io/millrace"
	dir := t.TempDir()
	run(t, "git", "clone", "--quiet", "--bare", harness.Path(t, "."), filepath.Join(dir, "millrace.git"))
	commit := strings.TrimSpace(run(t, "git", "-C", harness.Path(t, "."), "rev-parse", "HEAD"))
	install := exec.Command("go", "install", "-modcacherw", module+"/cmd/millrace@"+commit)
	install.Dir = dir
	install.Env = append(os.Environ(), "GOBIN="+dir, "GOMODCACHE="+filepath.Join(dir, "modules"), "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+dir+"/millrace.git.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	succeed(t, install)
	serve := exec.Command(filepath.Join(dir, "millrace"), "serve", "--listen", "127.0.0.1:0", "--console", "off", "--data-dir", t.TempDir())
	harness.StartProcess(t, "millrace", serve).WaitOutput("millrace ready")
}
