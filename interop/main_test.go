// Package interop tests the Millrace binary with real clients and Apache Kafka's
// own tools. With INTEROP_BROKER=kafka the same tests run against Apache Kafka,
// which checks the tests.
package interop

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestMain(m *testing.M) {
	// These tests mostly wait on other processes, so more can run than there
	// are cores. A -parallel flag still wins, being parsed afterwards.
	if err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	flag.Parse()
	if testing.Short() {
		fmt.Println("skipping the interop tests in short mode")
		return
	}
	os.Exit(m.Run())
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var longStreams = flag.Bool("streams", false, "also run the Streams tests that take a minute or so each")

func longStreamsTest(t *testing.T) {
	t.Helper()
	if millraceOnly(t); !*longStreams {
		t.Skip("it is long; run make streams")
	}
}

func millraceOnly(t *testing.T) {
	t.Helper()
	if harness.Subject() != harness.Millrace {
		t.Skip("Apache Kafka does not do this")
	}
}
