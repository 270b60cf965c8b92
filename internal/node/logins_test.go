package node_test

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

const firstSCRAMUser = `x.ScramLoginModule required username="admin" password="admin-secret";`

func TestAStrangerCannotTellWhoExistsByTheSalt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := []string{"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT", "cluster.id=MkU3OEVBNTcwNTJENDM2Qg",
			"sasl.enabled.mechanisms=SCRAM-SHA-256", "sasl.jaas.config=" + firstSCRAMUser}
		cluster, twin := nodetest.Start(t, 3, settings...), nodetest.Start(t, 1, settings...)
		time.Sleep(5 * time.Second)
		salt := func(cluster *nodetest.Cluster, id int32, user string) string {
			conn := cluster.Dial(id)
			nodetest.Do[kmsg.Response](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
			resp := nodetest.Do[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=" + user + ",r=abc")})
			return regexp.MustCompile(`,s=.*`).FindString(string(resp.SASLAuthBytes))
		}
		for _, user := range []string{"nobody", "admin"} {
			first := salt(cluster, 1, user)
			cluster.Kill(1)
			cluster.Start(1)
			if first == "" || salt(cluster, 1, user) != first || salt(cluster, 2, user) != first {
				t.Errorf("the salt of %s, %q, varies", user, first)
			}
			if salt(twin, 1, user) == first || salt(cluster, 1, user+"2") == first {
				t.Errorf("the salt of %s follows from the settings", user)
			}
		}
	})
}

func TestAStartingControllerTakesNoReplacedPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 3, "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "sasl.jaas.config="+plainUsers, "listener.name.controller.scram-sha-256.sasl.jaas.config="+firstSCRAMUser)
		client := cluster.Client()
		_, err := kadm.NewClient(client).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "admin", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "new"}})
		if client.Close(); err != nil {
			t.Fatal(err)
		}
		// The change is the last entry of the log, which a restart cannot tell is committed.
		synctest.Wait()
		cluster.Kill(1)
		cluster.Kill(2)
		cluster.Kill(3)
		old := login(t, "SASL_PLAINTEXT", "SCRAM-SHA-256", "admin")
		var starting sync.WaitGroup
		defer starting.Wait()

		ctx, giveUp := context.WithCancel(t.Context())
		starting.Go(func() { _ = cluster.TryStart(ctx, 1) })
		synctest.Wait()
		dialer := peer.SecureDialer{Network: cluster.Fabric.Host(nodetest.ClientHost), Client: old, Logger: slog.New(slog.DiscardHandler)}
		if _, err := dialer.Dial(t.Context(), "node1:9093"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("a node whose log has the new password: %v", err)
		}
		giveUp()
		starting.Wait()

		// A node with an empty disk cannot know, until it has joined.
		cluster.Wipe(1)
		starting.Go(func() { cluster.Start(1) })
		synctest.Wait()
		conn := dialAs(t, cluster, "node1:9093", old)
		starting.Go(func() { cluster.Start(2) })
		starting.Go(func() { cluster.Start(3) })
		starting.Wait()
		if _, err := conn.Try(&kmsg.DescribeQuorumRequest{Version: 2}); err == nil {
			t.Error("the early login lasts")
		}
	})
}
