// Package harness runs Millrace, Apache Kafka and their clients as real
// processes on loopback, for the interop tests and the benchmarks.
//
// Whatever it starts is ended by the T's cleanup, and its logs are shown if the
// T has failed. These environment variables change what runs:
//
//	INTEROP_BROKER=kafka    tests run against Apache Kafka, not Millrace
//	INTEROP_MILLRACE=PATH   use this binary, such as one built with -race
//	INTEROP_JAVA_LOG=INFO   the log level of every JVM (WARN by default)
//	CI=true                 a missing tool is a failure, not a skip
package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// T is the part of testing.TB that the harness uses.
type T interface {
	Helper()
	Context() context.Context
	TempDir() string
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Skipf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Patience bounds every wait. It is long because JVMs crawl on a busy machine,
// and a passing test never waits it out.
const Patience = 2 * time.Minute

// Eventually waits until check returns nil, and fails with its last error if
// that takes longer than Patience.
func Eventually(t T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %v: %v", Patience, err)
		}
		select {
		case <-time.After(pause):
		case <-t.Context().Done():
			t.Fatalf("interrupted: %v", err)
		}
	}
}

// Require returns the path of a program. Without it the test is skipped, or
// fails when CI=true, with a message that says what to install.
func Require(t T, program, install string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		missing(t, program+" is not on the PATH", install)
	}
	return path
}

func missing(t T, cause, install string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s; install %s", cause, install)
	}
	t.Skipf("%s; install %s to run this", cause, install)
}

// FreeAddr reserves a loopback address until the T ends, so a server can stop
// and come back on it.
func FreeAddr(t T) string {
	t.Helper()
	// Outgoing connections take ports from 32768 up, so none can take ours.
	// Holding the UDP port of the same number keeps other harnesses off it.
	const first, count = 20000, 12000
	for range 100 {
		addr := "127.0.0.1:" + strconv.Itoa(first+rand.IntN(count))
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", addr)
		if err != nil {
			reservation.Close()
			continue
		}
		probe.Close()
		t.Cleanup(func() { reservation.Close() })
		return addr
	}
	t.Fatalf("found no free port from %d to %d", first, first+count)
	return ""
}

// Path returns the absolute form of a slash-separated path in the repository.
func Path(t T, relative string) string {
	t.Helper()
	root, err := moduleRoot()
	check(t, err)
	return filepath.Join(root, filepath.FromSlash(relative))
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOWORK").Output()
	if work := strings.TrimSpace(string(out)); err == nil && filepath.Base(work) == "go.work" {
		return filepath.Dir(work), nil
	}
	return "", errors.Join(errors.New("no Go workspace here; run this inside a clone of Millrace"), err)
})

// filling holds a *sync.Mutex per cache entry, so that parallel tests fill it once.
var filling sync.Map

// cached returns a directory in the user's cache that fill has filled, now or
// in an earlier run with the same inputs.
func cached(t T, name string, inputs []string, fill func(dir string)) string {
	t.Helper()
	base, err := os.UserCacheDir()
	check(t, err)
	base = filepath.Join(base, "millrace-harness")
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", inputs))
	dir := filepath.Join(base, fmt.Sprintf("%s-%x", name, sum[:8]))

	entry, _ := filling.LoadOrStore(dir, new(sync.Mutex))
	mu := entry.(*sync.Mutex)
	mu.Lock()
	defer mu.Unlock()
	if exists(dir) {
		return dir
	}
	check(t, os.MkdirAll(base, 0o755))
	partial, err := os.MkdirTemp(base, "partial-")
	check(t, err)
	defer os.RemoveAll(partial)
	fill(partial)
	// Losing the race to another process is as good as winning it.
	if err := os.Rename(partial, dir); !exists(dir) {
		check(t, err)
	}
	return dir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func readFile(t T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
