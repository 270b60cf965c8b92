package interop

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestExactlyOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3, Settings: exactlyOnceSettings})
	var disks []*harness.Disk
	for _, n := range cluster.Nodes {
		disks = append(disks, n.MountDisk())
	}
	cluster.Start()
	cluster.CreateTopics(clusterPartitions, nil, clusterTopic)
	load := clusterStartLoad(t, cluster, clusterSurviveKills)
	r := startRegionRun(t, cluster, "streams")

	one := func(random *rand.Rand) {
		harness.CutPower(disks[random.IntN(3)])
		r.awaitProgress(1)
		cluster.Start()
	}
	all := func(*rand.Rand) {
		harness.CutPower(disks...)
		cluster.Start()
	}
	r.survive(one, all)
	load.finish()
}

// The topic that opts out shows that the cut is a real one.
func TestAPowerCutOfALoneNodeTakesOnlyWhatOptedOut(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.Options{Product: harness.Millrace})
	disk := cluster.Node(1).MountDisk()
	cluster.Start()
	cluster.CreateTopics(1, nil, "synced")
	cluster.CreateTopics(1, map[string]string{"flush.ms": "3600000"}, "unsynced")
	const records = 500
	producer := cluster.Client(kgo.ProducerLinger(0))
	for _, topic := range []string{"synced", "unsynced"} {
		for range records {
			noError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("value")}).FirstErr())
		}
	}
	harness.CutPower(disk)
	cluster.Start()
	ends, err := kadm.NewClient(cluster.Client()).ListEndOffsets(t.Context(), "synced", "unsynced")
	noError(t, err)
	if synced, unsynced := ends["synced"][0].Offset, ends["unsynced"][0].Offset; synced != records || unsynced == records {
		t.Errorf("of %d records each, the synced topic has %d and the other %d", records, synced, unsynced)
	}
}
