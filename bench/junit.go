package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	junitFirst      = metric{name: "JUnit, a JVM's first test: start to first acknowledged write", unit: "ms", target: 10}
	junitFirstStart = metric{name: "JUnit, a JVM's first test: the broker's start alone", unit: "ms"}
	junitFromLaunch = metric{name: "JUnit, launch of the JVM to first acknowledged write", unit: "ms"}
	junitLater      = metric{name: "JUnit, a later test: start to first acknowledged write", unit: "ms", target: 10}
)

var junit = scenario{
	name:  "junit",
	about: "a JUnit test starts a broker and writes: millrace-test beside Spring's embedded Kafka",
	slow:  true,
	measure: func(r *run) {
		java := harness.Java(r.T, harness.SpringKafkaTest, "jvm/bench", "jvm/millrace-test/src/main/java")
		java.Flags = nil // As a build tool's fork has.
		if r.product == harness.Millrace {
			java.Prepend(r.packedBinary())
		}
		var later []float64
		tests := 0
		for line := range strings.Lines(harness.Output(r.T, java.Command("io.millrace.bench.FirstWriteTest", string(r.product)))) {
			var started, written, age float64
			if _, err := fmt.Sscanf(line, "times %g %g %g", &started, &written, &age); err != nil {
				continue
			}
			if tests++; tests > 1 {
				later = append(later, written)
				continue
			}
			r.report(junitFirst, written)
			r.report(junitFirstStart, started)
			r.report(junitFromLaunch, age)
		}
		if len(later) == 0 {
			r.Fatalf("only %d tests reported their times", tests)
		}
		slices.Sort(later)
		r.report(junitLater, later[len(later)/2])
	},
}

// packedBinary returns a jar with the binary as a release has it, so that unpacking it is timed too.
func (r *run) packedBinary() string {
	dir, jar := r.TempDir(), filepath.Join(r.TempDir(), "binary.jar")
	binary := filepath.Join(dir, "io/millrace/test", runtime.GOOS+"-"+runtime.GOARCH, "millrace")
	build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", binary, "./cmd/millrace")
	build.Dir, build.Env = harness.Path(r.T, "."), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		r.Fatalf("building Millrace: %v\n%s", err, out)
	}
	harness.Output(r.T, exec.Command("jar", "--create", "--file", jar, "-C", dir, "."))
	return jar
}
