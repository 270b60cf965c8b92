package node_test

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// startOnDisk runs a node on the real disk and network.
func startOnDisk(t *testing.T, dir string, settings ...string) (*node.Node, error) {
	t.Helper()
	set := map[string]string{"log.dirs": dir, "listeners": "PLAINTEXT://127.0.0.1:0"}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		set[name] = value
	}
	cfg, err := config.NewNode(set)
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.Start(t.Context(), node.Options{Config: cfg})
	if err == nil {
		t.Cleanup(func() { _ = n.Stop(t.Context()) })
	}
	return n, err
}

func TestStartUpRefusalsNameCauseAndRemedy(t *testing.T) {
	refused := func(dir, want string, settings ...string) {
		t.Helper()
		if _, err := startOnDisk(t, dir, settings...); err == nil || !strings.Contains(err.Error(), want) ||
			!strings.Contains(err.Error(), "; ") || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q and a remedy", err, want)
		}
	}
	ours, untouched := t.TempDir(), filepath.Join(t.TempDir(), "new")
	running, err := startOnDisk(t, ours)
	if err != nil {
		t.Fatal(err)
	}
	refused(untouched, "already in use", "listeners=PLAINTEXT://"+running.Addr())
	if _, err := os.Stat(untouched); err == nil {
		t.Error("a node that could not listen made its data directory")
	}
	refused(ours, "in use by another Millrace")
	if err := running.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	refused(ours, "belongs to node 1, not 2", "node.id=2")
	refused(ours, "belongs to cluster", "cluster.id="+protocol.NewUUID().String())
	if _, err := startOnDisk(t, ours); err != nil {
		t.Errorf("after the refusals: %v", err)
	}

	for _, c := range []struct{ file, content, want string }{
		{"meta.properties", "version=1", "Apache Kafka broker"},
		{"thesis.tex", "", "not a Millrace data directory"},
		{"millrace.json", `{"format": 99, "nodeId": "changed"}`, "run a newer Millrace"},
		{"millrace.json", `{"form`, "is damaged"},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		refused(dir, c.want)
		if left, _ := os.ReadDir(dir); len(left) > 1 && c.file != "millrace.json" {
			t.Errorf("a foreign directory now holds %v", left)
		}
	}
}

func TestAMalformedFrameClosesOnlyItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1)
		healthy := cluster.Dial(1)
		for name, frame := range map[string]string{
			"unknown key":      "\x03\x00\x00\x00\x00\x00\x00\x01\xff\xff",
			"unknown version":  "\x00\x03\x00\x63\x00\x00\x00\x01\xff\xff\x00",
			"Produce v2":       "\x00\x00\x00\x02\x00\x00\x00\x01\xff\xff\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00",
			"short client id":  "\x00\x03\x00\x01\x00\x00\x00\x01\x00\x09ab",
			"lying array":      "\x00\x03\x00\x01\x00\x00\x00\x01\xff\xff\x7f\xff\xff\xff",
			"controller's API": "\x00\x3f\x00\x00\x00\x00\x00\x01\xff\xff\x00" + strings.Repeat("\x00", 23),
		} {
			bad := cluster.Dial(1)
			_, _ = bad.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
			synctest.Wait()
			if _, err := bad.Write([]byte{0}); err == nil {
				t.Errorf("%s: the connection is open", name)
			} else if answer, _ := io.ReadAll(bad); len(answer) > 0 {
				t.Errorf("%s: answered with %q", name, answer)
			}
			if resp := nodetest.Do[*kmsg.MetadataResponse](healthy, &kmsg.MetadataRequest{Version: 12}); len(resp.Brokers) != 1 {
				t.Fatalf("after %s: %+v", name, resp)
			}
		}
	})
}

func TestApiVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := nodetest.Start(t, 1).Dial(1)
		ask := func(version int16, clusterID *string, nodeID int32) *kmsg.ApiVersionsResponse {
			return nodetest.Do[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{
				Version: version, ClientSoftwareName: "test", ClientSoftwareVersion: "1", ClusterID: clusterID, NodeID: nodeID,
			})
		}
		if err := conn.Send(&kmsg.ApiVersionsRequest{Version: 99}); err != nil {
			t.Fatal(err)
		}
		answer, err := conn.Receive(&kmsg.ApiVersionsRequest{})
		if tooNew := answer.(*kmsg.ApiVersionsResponse); err != nil || tooNew.ErrorCode != kerr.UnsupportedVersion.Code || tooNew.ApiKeys[0].MaxVersion != 5 {
			t.Errorf("too new a version: %+v, %v", answer, err)
		}

		cluster := nodetest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12}).ClusterID
		for _, c := range []struct {
			cluster *string
			node    int32
			want    int16
		}{
			{nil, -1, 0}, {cluster, 1, 0}, {nil, 1, kerr.InvalidRequest.Code}, {cluster, -1, kerr.InvalidRequest.Code},
			{cluster, 2, kerr.RebootstrapRequired.Code}, {new("other"), 1, kerr.RebootstrapRequired.Code},
		} {
			if got := ask(5, c.cluster, c.node).ErrorCode; got != c.want {
				t.Errorf("%+v got error %d", c, got)
			}
		}
		if v3, v4 := ask(3, nil, -1), ask(4, nil, -1); len(v3.SupportedFeatures) >= len(v4.SupportedFeatures) || len(v3.FinalizedFeatures) == 0 || v3.FinalizedFeaturesEpoch < 0 {
			t.Errorf("features in v3: %+v", v3)
		}
	})
}
