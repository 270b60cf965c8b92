package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	// franzSkipped need share groups, or dial addresses of their own.
	franzSkipped = `^Test(ShareGroup|ConsumeRegexShare|OptValues|RackAwarePartitioning|Audit(Full|Flush|Purge|Failed|Share|Txn)|` +
		`ReadersWait|Merge|Renumber|ProduceRequestCount|UndoStaged|CanceledProduce|CreateReqSkips)`
	// franzPassing is how many of the rest pass on Apache Kafka 4.4. A test that
	// misses a feature skips itself, so the count matters as much as the exit code.
	franzPassing = 126
)

// TestFranzGoSuite runs franz-go's own tests, from the module cache.
func TestFranzGoSuite(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprintf("nodes=%d", nodes), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Nodes: nodes})
			cmd := exec.Command("go", "test", "-json", "-count=1", "-vet=off", "-skip", franzSkipped, "github.com/twmb/franz-go/pkg/kgo")
			cmd.Env = append(os.Environ(), "KGO_SEEDS="+c.Bootstrap(), fmt.Sprint("KGO_TEST_RF=", nodes), "KGO_TEST_RECORDS=2000")
			suite := harness.StartProcess(t, "franz-go's tests", cmd)
			code := suite.WaitFor(8 * time.Minute)

			passed, output := 0, map[string][]string{}
			for line := range strings.Lines(suite.Stdout()) {
				var event struct{ Action, Test, Output string }
				if json.Unmarshal([]byte(line), &event) != nil || event.Test == "" {
					continue
				}
				switch event.Action {
				case "output":
					output[event.Test] = append(output[event.Test], event.Output)
				case "fail":
					t.Errorf("%s", strings.Join(output[event.Test], ""))
				case "pass":
					if !strings.Contains(event.Test, "/") {
						passed++
					}
				}
			}
			if t.Logf("%d tests passed", passed); code != 0 || passed < franzPassing {
				t.Errorf("the suite exited with code %d; want 0, and %d passes", code, franzPassing)
			}
		})
	}
}
