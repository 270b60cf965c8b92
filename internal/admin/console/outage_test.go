package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func TestEachKindOfOutageIsToldApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3)
		fill(t, v.cluster.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), "lone", 1, "a", "b", "c")
		v.create("safe", 1, 3)
		v.create("strict", 1, 3, "min.insync.replicas=3")
		v.commit("readers", "lone", 0, 0, 0)
		for path, want := range map[string]string{"topics/lone": `"unavailable":1`, "topics/lone/records": `"offset":0`} {
			v.cluster.Fabric.Cut("node1", "node3")
			v.expect("/api/v1/"+path, http.StatusOK, want, "broker 3 does not answer")
			v.cluster.Fabric.Heal()
			time.Sleep(time.Minute)
		}

		v.cluster.Kill(3)
		time.Sleep(time.Minute)
		want := map[string]inspect.Ailments{"lone": {Offline: 1}, "safe": {UnderReplicated: 1}, "strict": {UnderMinISR: 1, UnderReplicated: 1}}
		for name, want := range want {
			if got := read[inspect.Topic](v, "topics/"+name).Ailments; got != want {
				t.Errorf("%s has %+v, want %+v", name, got, want)
			}
		}
		if page := read[inspect.Page](v, "topics/lone/records"); len(page.Items) != 2 || len(page.Warnings) != 1 {
			t.Errorf("with one partition offline the records are %+v", page)
		}
		v.expect("/api/v1/groups/readers", http.StatusOK, `"lag":-1,"knownLag":2,"unknownLags":1`, "the partition is offline")
		v.expect("/api/v1/cluster", http.StatusOK, `"inService":2`, `"underMinIsr":1`, `"silent":true`, "!quorumLost")

		v.cluster.Kill(2)
		time.Sleep(5 * time.Second)
		v.expect("/api/v1/cluster", http.StatusOK, `"quorumLost":true,"inService":1`)
		v.expect("/api/v1/session", http.StatusOK, `"quorumLost":true`)
		for _, path := range []string{"topics", "topics/safe", "groups", "applications", "flow"} {
			v.expect("/api/v1/"+path, http.StatusOK, "the quorum has no leader")
		}
	})
}

func TestGroupsWithoutACoordinatorAreSaidToBeMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3, "offsets.topic.replication.factor=1")
		v.create("in", 1, 3)
		v.commit("readers", "in", 0)
		v.cluster.Kill(3)
		time.Sleep(time.Minute)
		v.expect("/api/v1/groups", http.StatusOK, "their groups are missing")
	})
}

func TestAHealthyClusterUnderChangesGivesNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3)
		admin := kadm.NewClient(v.cluster.Client())
		fill(t, v.cluster.Client(), "in", 3, "a", "b", "c")
		// Slow links make room for changes between the calls of one read.
		for _, link := range [][2]string{{"node1", "node2"}, {"node1", "node3"}, {"node2", "node3"}} {
			v.cluster.Fabric.Delay(link[0], link[1], 3*time.Millisecond)
		}
		done := make(chan struct{})
		var changing sync.WaitGroup
		defer changing.Wait()
		changing.Go(func() {
			defer close(done)
			for i := range 12 {
				name, replicas := fmt.Sprint("scratch-", i), []int32{int32(i%3 + 1), int32((i+1)%3 + 1), int32((i+2)%3 + 1)}
				var offsets kadm.Offsets
				offsets.AddOffset(name, 0, 0, -1)
				offsets.AddOffset("in", 0, 0, -1)
				var moves kadm.AlterPartitionAssignmentsReq
				moves.Assign("__consumer_offsets", int32(i/3%3), replicas)
				moves.Assign("in", 0, replicas)
				// What matters is what the console says meanwhile, not whether each step succeeds.
				_, _ = admin.CreateTopic(t.Context(), 3, 3, nil, name)
				_ = admin.CommitAllOffsets(t.Context(), name, offsets)
				_, _ = admin.AlterPartitionAssignments(t.Context(), moves)
				_, _ = admin.ElectLeaders(t.Context(), kadm.ElectPreferredReplica, nil)
				_, _ = admin.DeleteTopic(t.Context(), name)
				time.Sleep(200 * time.Millisecond)
			}
		})
		var reading sync.WaitGroup
		for _, path := range []string{"groups", "groups", "topics", "flow", "cluster", "topics/in/records"} {
			reading.Go(func() {
				for {
					select {
					case <-done:
						return
					case <-time.After(7 * time.Millisecond):
					}
					if _, _, body := v.send(http.MethodGet, "/api/v1/"+path); strings.Contains(body, `"warnings"`) || strings.Contains(body, `"health":"unavailable"`) {
						t.Errorf("%s says %s", path, body)
						return
					}
				}
			})
		}
		reading.Wait()
	})
}
