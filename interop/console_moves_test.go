//go:build unix

package interop

import (
	"os/exec"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestConsoleShowsMovesAndAMigration(t *testing.T) {
	t.Parallel()
	r, source := newConsoleRun(t, 1), harness.Start(t, harness.Options{Product: harness.Millrace})
	source.CreateTopics(2, nil, "orders")
	harness.Output(t, exec.Command(harness.Binary(t), "migrate", "start", "--from", source.Bootstrap(), "-b", r.cluster.Bootstrap()))
	r.open("brokers", "Migration", "orders", "caught up", "!Moves")

	r.cluster.CreateTopics(1, nil, "moving")
	added := r.cluster.AddBroker()
	added.Start()
	added.Kill()
	source.Node(1).Kill()
	_, err := r.cluster.Admin().AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{"moving": {0: {1, 2}}})
	r.check(err)
	r.shows("main", "Moves", "by hand", "broker 2 is away", "connection refused", "!caught up")
	r.shoot("moves")
}
