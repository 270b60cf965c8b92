package interop

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

// placementCluster starts a node for a test that runs beside the others.
func placementCluster(t *testing.T, settings map[string]string) *harness.Cluster {
	t.Helper()
	t.Parallel()
	return harness.Start(t, harness.Options{Settings: settings})
}

func TestStatefulTaskMovesByWarmup(t *testing.T) {
	const keys, acceptableLag = 50_000, 10_000
	app := counting.New(t, placementCluster(t, nil), "warmup")
	clicks := app.AddCounter("clicks", counting.State{Partitions: 4, Keys: keys, Preloaded: true})
	app.Start("a", clicks)
	clicks.AwaitOwners(map[string]int{"a": 4})

	joined := time.Now()
	b := app.Start("b", clicks)
	moved := clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
	clicks.Finish()
	t.Logf("the move took %v, and paused output for %v", moved.Sub(b.Started()), clicks.LongestPause(joined))

	restores := b.Restores()
	if len(restores) != 2 {
		t.Errorf("b restored %+v, want the tails of two changelogs", restores)
	}
	for _, r := range restores {
		if r.From < keys-acceptableLag {
			t.Errorf("b became the owner before it was warm, and restored %+v", r)
		}
	}
}

func TestAppendedSubtopologyRollsOutAndBack(t *testing.T) {
	app := counting.New(t, placementCluster(t, nil), "rollout")
	clicks := app.AddCounter("clicks", counting.State{Partitions: 4, Keys: 100})
	views := app.AddCounter("views", counting.State{Partitions: 2, Keys: 100})
	shared := map[string]int{"a": 2, "b": 2}
	hosts := map[string]counting.Host{"a": app.Start("a", clicks), "b": app.Start("b", clicks)}
	clicks.AwaitOwners(shared)

	deploy := func(name, other string, build ...*counting.Counter) {
		t.Helper()
		hosts[name].Stop()
		if failure := hosts[name].Failure(); failure != "" {
			t.Fatalf("%s failed: %s", name, failure)
		}
		clicks.AwaitOwners(map[string]int{other: 4})
		hosts[name] = app.Start(name, build...)
		clicks.AwaitOwners(shared)
	}
	deploy("a", "b", clicks, views)
	views.AwaitOwners(map[string]int{"a": 2})
	deploy("b", "a", clicks, views)
	views.AwaitOwners(map[string]int{"a": 1, "b": 1})

	deploy("a", "b", clicks)
	views.AwaitOwners(map[string]int{"b": 2})
	views.Finish()
	deploy("b", "a", clicks)
	clicks.Finish()
}

func TestRenumberedSubtopologiesWaitForAnEmptyGroup(t *testing.T) {
	app := counting.New(t, placementCluster(t, nil), "renumber")
	clicks := app.AddCounter("clicks", counting.State{Partitions: 2, Keys: 100})
	views := app.AddCounter("views", counting.State{Partitions: 2, Keys: 100})
	a := app.Start("a", clicks)
	clicks.AwaitOwners(map[string]int{"a": 2})

	refused := app.Start("b", views, clicks)
	refused.WaitOutput("failed: ")
	refused.Stop()
	t.Logf("its developer reads: %s", refused.Failure())
	for _, want := range []string{"renumber-clicks-in", "subtopology", "stop"} {
		if !strings.Contains(strings.ToLower(refused.Failure()), want) {
			t.Errorf("the refusal does not mention %q", want)
		}
	}
	clicks.AwaitOwners(map[string]int{"a": 2})
	if restores := a.Restores(); len(restores) > 2 || a.Failure() != "" {
		t.Errorf("the running instance was disturbed: restores %+v, failure %q", restores, a.Failure())
	}

	// The remedy works, and the counts go on from the committed offsets.
	a.Stop()
	app.Start("b", views, clicks)
	clicks.AwaitOwners(map[string]int{"b": 2})
	clicks.Finish()
	views.Finish()
}

func TestLosingAZoneRestoresNothingFromScratch(t *testing.T) {
	const partitions, keys, acceptableLag = 6, 5000, 1000
	c := placementCluster(t, map[string]string{
		"group.streams.num.standby.replicas":       "1",
		"group.streams.rack.aware.assignment.tags": "zone",
		"group.streams.acceptable.recovery.lag":    fmt.Sprint(acceptableLag),
		"group.streams.min.session.timeout.ms":     "8000",
		"group.streams.session.timeout.ms":         "8000",
	})
	app := counting.New(t, c, "zones")
	app.Settings["processing.guarantee"] = "exactly_once_v2" // Exact counts through a crash.
	clicks := app.AddCounter("clicks", counting.State{Partitions: partitions, Keys: keys, Preloaded: true})
	var zones []counting.Host
	for _, zone := range []string{"a", "b", "c"} {
		app.Settings["client.tag.zone"] = zone
		zones = append(zones, app.Start(zone+"1,"+zone+"2", clicks))
	}
	clicks.AwaitOwners(map[string]int{"a1": 1, "a2": 1, "b1": 1, "b2": 1, "c1": 1, "c2": 1})
	client := c.Client()
	harness.Eventually(t, func() error { return placementStandbysReady(t, client, app.ID, keys) })

	survivors := zones[1:]
	var before []int
	for _, zone := range survivors {
		before = append(before, len(zone.Restores()))
	}
	zones[0].Kill()
	clicks.AwaitCaughtUp()
	clicks.Finish()

	takeovers := 0
	for i, zone := range survivors {
		for _, r := range zone.Restores()[before[i]:] {
			if takeovers++; r.From < keys-acceptableLag {
				t.Errorf("a survivor restored %+v", r)
			}
		}
	}
	if takeovers < 2 {
		t.Errorf("the survivors took over %d tasks, want the lost zone's two", takeovers)
	}
}

// placementStandbysReady checks that every member has one standby, which has
// read up to offset and lies in another zone than its task's owner.
func placementStandbysReady(t *testing.T, client *kgo.Client, group string, offset int64) error {
	request := kmsg.NewPtrStreamsGroupDescribeRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(t.Context(), client)
	if err != nil {
		return err
	}
	described := response.Groups[0]
	if err := kerr.ErrorForCode(described.ErrorCode); err != nil || described.State != "Stable" {
		return fmt.Errorf("the group is %s (error: %w)", described.State, err)
	}
	ownerZones, standbyZones := map[int32]string{}, map[int32]string{}
	for _, m := range described.Members {
		active, standby := m.Assignment.ActiveTasks, m.Assignment.StandbyTasks
		if len(active) != 1 || len(standby) != 1 || len(standby[0].Partitions) != 1 {
			return fmt.Errorf("%s has %+v", m.ClientID, m.Assignment)
		}
		ownerZones[active[0].Partitions[0]] = m.ClientTags[0].Value
		for _, position := range m.TaskOffsets {
			if position.Partition == standby[0].Partitions[0] && position.Offset >= offset {
				standbyZones[position.Partition] = m.ClientTags[0].Value
			}
		}
	}
	for partition, zone := range ownerZones {
		if standbyZones[partition] == "" || standbyZones[partition] == zone {
			return fmt.Errorf("partition %d is in zone %s, and has a warm standby in zone %q", partition, zone, standbyZones[partition])
		}
	}
	return nil
}
