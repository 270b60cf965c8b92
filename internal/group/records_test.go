package group

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// sampleRecords reads lines of "key value" in hex, written by the first release.
func sampleRecords(t testing.TB, name string) (records []coordinator.Record) {
	text, err := os.ReadFile("testdata/" + name + ".v1.hex")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		keyText, valueText, _ := strings.Cut(strings.TrimSpace(line), " ")
		key, keyErr := hex.DecodeString(keyText)
		value, valueErr := hex.DecodeString(valueText)
		if keyErr != nil || valueErr != nil {
			t.Fatalf("bad sample %q", line)
		}
		records = append(records, coordinator.Record{Key: key, Value: value})
	}
	return records
}

func TestRecordsOfTheFirstFormatLoad(t *testing.T) {
	for name, want := range map[string][]string{
		"classic": {
			"classic, Stable, generation 1", `member i-61000000-0000-0000-0000-000000000000 "all"`,
			`offset t-0: 5 in leader epoch 3, "note"`,
		},
		"consumer": {
			"consumer, Reconciling, epoch 3, uniform assignment of epoch 3",
			"member a at epoch 2 has [t-0], is due [t-0]", "member b at epoch 3 has [], is due [t-1]",
		},
	} {
		s := newScript(t)
		s.cluster.SetTopic("t", 2)
		for _, r := range sampleRecords(t, name) {
			if err := s.Machine.Apply(r, coordinator.NoProducer); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(want, s.show(s.Machine)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRecordsOfANewerBuildFailTheLoad(t *testing.T) {
	for _, kind := range []membership.RecordType{membership.ClassicRecords + 99, membership.ConsumerRecords + 99, 1900} {
		r := membership.Record{Type: kind, Value: []byte{0}}.Encode("g")
		if err := newScript(t).Machine.Apply(r, coordinator.NoProducer); err == nil || !strings.Contains(err.Error(), "newer Millrace") {
			t.Errorf("type %d: %v", kind, err)
		}
	}
}

func FuzzApply(f *testing.F) {
	samples := append(sampleRecords(f, "consumer"), sampleRecords(f, "classic")...)
	for _, r := range samples {
		f.Add(r.Key, r.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		s := newScript(t)
		if s.Machine.Apply(coordinator.Record{Key: key, Value: value}, coordinator.NoProducer) != nil {
			return
		}
		s.show(s.Machine)
		if err := s.Machine.Apply(coordinator.Record{Key: key}, coordinator.NoProducer); err != nil || len(s.Machine.groups) > 0 {
			t.Errorf("the record's tombstone left %d groups: %v", len(s.Machine.groups), err)
		}
	})
}

func TestLargeDeletionsSpanBatches(t *testing.T) {
	const partitions = 200
	for name, remove := range map[string]func(*script){
		"topic": func(s *script) {
			s.cluster.DeleteTopic("t")
			s.Do(s.Machine.MetadataChanged)
			s.Advance(0)
		},
		"expiry": func(s *script) { s.Advance(8 * 24 * time.Hour) },
		"group": func(s *script) {
			for done := false; !done; {
				if err := s.run(func(st *state, op *membership.Op) (err error) { done, err = st.delete(op); return err }); err != nil {
					s.t.Fatal(err)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			c := wideCommit(s, partitions)
			if err := s.run(c.apply); err != nil {
				t.Fatal(err)
			}
			s.Room = 1000
			if err := s.run(c.apply); protocol.Code(err) != kerr.InvalidCommitOffsetSize.Code {
				t.Errorf("an oversized commit gave %v", err)
			}
			if remove(s); len(s.Machine.groups) > 0 || len(s.Log) != 2*partitions {
				t.Errorf("%d records leave %q", len(s.Log), s.show(s.Machine))
			}
		})
	}
}

func wideCommit(s *script, partitions int32) *Commit {
	topic, c := s.cluster.SetTopic("t", partitions), &Commit{GroupID: "g", Epoch: -1}
	for p := range partitions {
		c.Offsets = append(c.Offsets, Offset{TopicPartition: protocol.TopicPartition{Topic: "t", Partition: p}, TopicID: topic.ID})
	}
	return c
}

func BenchmarkCommit(b *testing.B) {
	for _, partitions := range []int32{1, 32} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			s := newScript(b)
			c := wideCommit(s, partitions)
			b.ReportAllocs()
			for b.Loop() {
				if s.Log = s.Log[:0]; s.run(c.apply) != nil {
					b.Fatal("refused")
				}
			}
		})
	}
}

func TestIdsNeedNotBeUTF8(t *testing.T) {
	const odd = "\xff\xc0"
	s := newScript(t)
	for _, d := range []datadriven.TestData{
		{Cmd: "beat", CmdArgs: []datadriven.CmdArg{{Key: odd}, {Key: "instance", Vals: []string{odd}}, {Key: "topics", Vals: []string{odd}}}},
		{Cmd: "beat", CmdArgs: []datadriven.CmdArg{{Key: odd}, {Key: "epoch", Vals: []string{"-1"}}}},
		{Cmd: "join", CmdArgs: []datadriven.CmdArg{{Key: odd}, {Key: "instance", Vals: []string{odd}}, {Key: "type", Vals: []string{odd}}}},
	} {
		s.d = &d
		scriptCommands[d.Cmd](s)
		s.checkLoads()
	}
	if s.Reload(); s.Machine.groups["g"].summary().ProtocolType != odd || s.out[1] != "epoch -1" {
		t.Errorf("%q, %q", s.out, s.show(s.Machine))
	}
}
