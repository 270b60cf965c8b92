package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-io/millrace"
)

func TestRepairPreviewsAndThenGivesUpExactlyWhatIsLost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	start := func() (terminal, *millrace.Broker) {
		broker, err := millrace.Start(t.Context(), millrace.Options{DataDir: dir, Listen: "127.0.0.1:0", Settings: map[string]string{"log.scrub.interval.ms": "50"}})
		check(t, err)
		return terminal{t, broker.Addr()}, broker
	}
	term, broker := start()
	term.shows("topic create orders")
	for _, value := range []string{"first", "second", "third"} {
		term.pipe(value+"\n", "topic produce orders")
	}
	term.shows("repair", "No record is known to be lost.")
	check(t, broker.Close(t.Context()))

	segments, _ := filepath.Glob(filepath.Join(dir, "*-0", "*.log"))
	data, err := os.ReadFile(segments[0])
	check(t, err)
	check(t, os.WriteFile(segments[0], []byte(strings.Replace(string(data), "second", "sekond", 1)), 0o600))

	term, broker = start()
	defer broker.Close(t.Context())
	eventually(t, "the scrubber's finding", func() bool { return hasText(term.try(t.Context(), "", "repair").out, "Would give up") })
	term.shows("cluster status", "1 orders 0 damaged 1 1", "millrace repair")
	term.shows("repair other --execute", "No record is known to be lost.")
	term.shows("repair", "orders 0 1 1", "Nothing has changed.")
	term.shows("repair --execute", "Gave up:", "orders 0 1 1")
	if out := term.pipe("", "topic consume orders --from-beginning --until-end"); out != "first\nthird\n" {
		t.Errorf("the topic holds %q", out)
	}
	term.shows("repair", "No record is known to be lost.")
}
