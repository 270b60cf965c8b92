package node_test

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

var writeFormat = flag.String("write-format", "", "write a sample data directory to this new `directory`")

// The samples are made and opened on fake time, so their transaction never times out.
var sampleSettings = []string{withACLs, "super.users=User:ANONYMOUS", "group.initial.rebalance.delay.ms=0"}

// A released format's sample is never rewritten. A new format adds its own.
func TestADataDirectoryOfEachFormatOpensWhole(t *testing.T) {
	if *writeFormat != "" {
		synctest.Test(t, writeSample)
	}
	samples, _ := filepath.Glob("testdata/format*")
	if len(samples) == 0 {
		t.Fatal("there is no sample")
	}
	for _, sample := range samples {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { checkSample(t, os.DirFS(sample)) })
		})
	}
}

func writeSample(t *testing.T) {
	c := newTxnClient(t, true, sampleSettings...)
	c.expect(nil, errors.Join(c.write(0, "committed"), c.commitOffset(1), c.end(true), c.write(1, "aborted"), c.end(false),
		c.write(1, "open"), c.commitOffset(2)))
	admin := kadm.NewClient(c.cluster.Client())
	_, err1 := admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"retention.ms": new("-1")}, "in")
	_, err2 := admin.CreateACLs(t.Context(), kadm.NewACLs().Topics("in").ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:app").Operations(kadm.OpRead))
	_, err3 := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "app", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "sample"}})
	c.expect(nil, errors.Join(err1, err2, err3))
	(&describedApp{t: t, conn: c.conn}).publish("a", "count")
	nodetest.Do[kmsg.Response](c.conn, &kmsg.JoinGroupRequest{
		Version: 3, Group: "classic", SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	})
	nodetest.Do[kmsg.Response](c.conn, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "consumer", MemberID: "m", RebalanceTimeoutMillis: 30_000,
		SubscribedTopicNames: []string{"in"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	c.cluster.Kill(1) // So that the journal holds records.
	c.expect(nil, export(c.cluster.Disk(1), "/data", *writeFormat))
}

func export(disk vfs.FS, from, to string) error {
	if content, err := vfs.ReadFile(disk, from); err == nil {
		return os.WriteFile(to, content, 0o644)
	}
	names, err := disk.List(from)
	err = errors.Join(err, os.Mkdir(to, 0o755))
	for _, name := range names {
		if err == nil {
			err = export(disk, path.Join(from, name), filepath.Join(to, name))
		}
	}
	return err
}

func checkSample(t *testing.T, sample fs.FS) {
	c := &txnClient{t: t, cluster: nodetest.New(t, 1, sampleSettings...), v2: true, epoch: 2}
	c.expect(nil, fs.WalkDir(sample, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return errors.Join(err, vfs.MakeDir(c.cluster.Disk(1), path.Join("/data", name)))
		}
		content, err := fs.ReadFile(sample, name)
		return errors.Join(err, vfs.WriteFile(c.cluster.Disk(1), path.Join("/data", name), content))
	}))
	c.cluster.Start(1)
	c.conn = c.cluster.Dial(1)

	c.sees("committed")
	_, err := c.stableOffset()
	c.expect(kerr.UnstableOffsetCommit, err)
	c.expect(nil, c.end(true))
	c.sees("committed", "open")
	if offset, err := c.stableOffset(); offset != 2 || err != nil {
		t.Errorf("the committed offset is %d, %v", offset, err)
	}
	(&describedApp{t: t, conn: c.conn}).shows("count")

	admin := kadm.NewClient(c.cluster.Client())
	groups, err1 := admin.ListGroups(t.Context())
	settings, err2 := admin.DescribeTopicConfigs(t.Context(), "in")
	acls, err3 := admin.DescribeACLs(t.Context(), kadm.NewACLs().Topics("in").ResourcePatternType(kadm.ACLPatternLiteral).Allow().AllowHosts().Operations())
	users, err4 := admin.DescribeUserSCRAMs(t.Context())
	c.expect(nil, errors.Join(err1, err2, err3, err4))
	for id, want := range map[string]string{"app": "Stable", "classic": "CompletingRebalance", "consumer": "Stable"} {
		if got := groups[id].State; got != want {
			t.Errorf("group %s is %q, want %s", id, got, want)
		}
	}
	retention := ""
	for _, setting := range settings[0].Configs {
		if setting.Key == "retention.ms" {
			retention = setting.MaybeValue()
		}
	}
	if retention != "-1" || len(acls[0].Described) != 1 || len(users["app"].CredInfos) != 1 {
		t.Errorf("retention.ms is %q, the ACLs are %+v and the users %+v", retention, acls, users)
	}
}
