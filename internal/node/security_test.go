package node_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

const (
	withACLs   = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	plainUsers = `org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="admin-secret" ` +
		`user_admin="admin-secret" user_guest="guest-secret";`
)

// withSASL puts PLAIN logins and ACLs on both of nodetest's listeners.
var withSASL = []string{
	withACLs, "super.users=User:admin", "sasl.enabled.mechanisms=PLAIN", "sasl.jaas.config=" + plainUsers,
	"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
}

// login is a client's settings: a SASL user whose password is "NAME-secret".
func login(t *testing.T, security, mechanism, user string, more ...string) auth.Client {
	t.Helper()
	settings := map[string]string{
		"security.protocol": security, "sasl.mechanism": mechanism,
		"sasl.jaas.config": fmt.Sprintf(`x.ScramLoginModule required username="%s" password="%[1]s-secret";`, user),
	}
	for _, setting := range more {
		name, value, _ := strings.Cut(setting, "=")
		settings[name] = value
	}
	client, err := auth.NewClient(settings)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func dialAs(t *testing.T, cluster *nodetest.Cluster, address string, client auth.Client) *nodetest.Conn {
	t.Helper()
	dialer := peer.SecureDialer{Network: cluster.Fabric.Host(nodetest.ClientHost), Client: client, Logger: slog.New(slog.DiscardHandler)}
	socket, err := dialer.Dial(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	return nodetest.NewConn(t, socket)
}

func clientAs(cluster *nodetest.Cluster, client auth.Client, options ...kgo.Opt) *kgo.Client {
	if client.SASL != nil {
		options = append(options, kgo.SASL(client.SASL))
	}
	return cluster.Client(append(options, kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) {
		socket, err := cluster.Fabric.Host(nodetest.ClientHost).Dial(ctx, address)
		if err != nil || client.TLS == nil {
			return socket, err
		}
		host, _, _ := net.SplitHostPort(address)
		return tls.Client(socket, client.TLSFor(host)), nil
	}))...)
}

// guard is how an API treats a user who has no ACL.
type guard int

const (
	refuses guard = iota // With an authorization error.
	hides                // It answers, and leaves out what the user may not see.
	open                 // Every user that has logged in may ask.
	public               // It comes before a login.
)

// guards has a row for each API, so that a new one cannot be added unguarded.
var guards = map[kmsg.Key]guard{
	kmsg.ApiVersions: public, kmsg.SASLHandshake: public, kmsg.SASLAuthenticate: public,
	kmsg.DescribeCluster: open, kmsg.GetTelemetrySubscriptions: open, kmsg.PushTelemetry: open,
	kmsg.ListGroups: hides, kmsg.ListTransactions: hides,

	kmsg.Produce: refuses, kmsg.Fetch: refuses, kmsg.ListOffsets: refuses, kmsg.DeleteRecords: refuses,
	kmsg.OffsetForLeaderEpoch: refuses, kmsg.DescribeProducers: refuses, kmsg.DescribeLogDirs: refuses, kmsg.AlterReplicaLogDirs: refuses,

	kmsg.Metadata: refuses, kmsg.DescribeTopicPartitions: refuses, kmsg.CreateTopics: refuses, kmsg.DeleteTopics: refuses,
	kmsg.CreatePartitions: refuses, kmsg.DescribeConfigs: refuses, kmsg.AlterConfigs: refuses,
	kmsg.IncrementalAlterConfigs: refuses, kmsg.ListConfigResources: refuses, kmsg.DescribeClientQuotas: refuses,

	kmsg.FindCoordinator: refuses, kmsg.OffsetCommit: refuses, kmsg.OffsetFetch: refuses, kmsg.OffsetDelete: refuses,
	kmsg.JoinGroup: refuses, kmsg.SyncGroup: refuses, kmsg.Heartbeat: refuses, kmsg.LeaveGroup: refuses,
	kmsg.DescribeGroups: refuses, kmsg.DeleteGroups: refuses, kmsg.ConsumerGroupHeartbeat: refuses, kmsg.ConsumerGroupDescribe: refuses,
	kmsg.StreamsGroupHeartbeat: refuses, kmsg.StreamsGroupDescribe: refuses, kmsg.StreamsGroupTopologyDescriptionUpdate: refuses,

	kmsg.InitProducerID: refuses, kmsg.AddPartitionsToTxn: refuses, kmsg.AddOffsetsToTxn: refuses, kmsg.TxnOffsetCommit: refuses,
	kmsg.EndTxn: refuses, kmsg.WriteTxnMarkers: refuses, kmsg.DescribeTransactions: refuses,

	kmsg.DescribeACLs: refuses, kmsg.CreateACLs: refuses, kmsg.DeleteACLs: refuses,
	kmsg.DescribeUserSCRAMCredentials: refuses, kmsg.AlterUserSCRAMCredentials: refuses,

	kmsg.AlterClientQuotas: refuses, kmsg.AddRaftVoter: refuses, kmsg.RemoveRaftVoter: refuses,
	kmsg.ElectLeaders: refuses, kmsg.AlterPartitionAssignments: refuses, kmsg.ListPartitionReassignments: refuses,
	kmsg.DescribeQuorum: refuses, kmsg.UpdateFeatures: refuses, kmsg.UnregisterBroker: refuses,
	kmsg.BrokerRegistration: refuses, kmsg.BrokerHeartbeat: refuses, kmsg.AlterPartition: refuses, kmsg.AllocateProducerIDs: refuses,
}

const private = "private"

// aim fills a request so that it names the private topic, group or transaction once.
func aim(v reflect.Value, field string, topicID [16]byte) {
	switch {
	case field == "Version", strings.HasSuffix(field, "Filter"), strings.HasSuffix(field, "Filters") && field != "Filters":
	case field == "Acks":
		v.SetInt(-1)
	case field == "TopicID" && v.CanSet():
		v.Set(reflect.ValueOf(topicID))
	case field == "ResourceType":
		v.SetInt(2) // A topic, among settings and among ACLs.
	case v.Kind() == reflect.String:
		v.SetString(private)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		aim(v.Elem(), "", topicID)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		aim(v.Index(0), "", topicID)
	case v.Kind() == reflect.Struct:
		if fresh, ok := reflect.TypeAssert[interface{ Default() }](v.Addr()); ok {
			fresh.Default()
		}
		for f, value := range v.Fields() {
			if f.IsExported() {
				aim(value, f.Name, topicID)
			}
		}
	}
}

func aimed(key, version int16, topicID [16]byte) kmsg.Request {
	req := kmsg.RequestForKey(key)
	aim(reflect.ValueOf(req).Elem(), "", topicID)
	req.SetVersion(version)
	switch req := req.(type) {
	case *kmsg.DeleteTopicsRequest:
		req.Topics[0].TopicID = [16]byte{}
	case *kmsg.MetadataRequest:
		req.Topics[0].TopicID = [16]byte{}
	case *kmsg.ListConfigResourcesRequest:
		req.ResourceTypes = nil
	case *kmsg.ListTransactionsRequest:
		req.TransactionalIDPattern = nil
	case *kmsg.FetchRequest:
		req.ForgottenTopics, req.ClusterID, req.ReplicaID = nil, nil, -1
	}
	return req
}

// errorCodes returns every error code in a response.
func errorCodes(v reflect.Value) (codes []int16) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, errorCodes(v.Index(i))...)
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			if f.Name == "ErrorCode" {
				codes = append(codes, int16(value.Int()))
			} else if f.IsExported() {
				codes = append(codes, errorCodes(value)...)
			}
		}
	}
	return codes
}

func isRefusal(code int16) bool {
	return code != 0 && strings.HasSuffix(kerr.TypedErrorForCode(code).Message, "AUTHORIZATION_FAILED")
}

func TestEveryAPIRefusesAStrangerAndAUserWithoutTheACL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1, withSASL...)
		admin, guest := login(t, "SASL_PLAINTEXT", "PLAIN", "admin"), login(t, "SASL_PLAINTEXT", "PLAIN", "guest")
		owner := clientAs(cluster, admin, kgo.TransactionalID(private))
		topic, err1 := kadm.NewClient(owner).CreateTopic(t.Context(), 1, 1, nil, private)
		_, _, err2 := owner.ProducerID(t.Context())
		err3 := kadm.NewClient(owner).CommitAllOffsets(t.Context(), private, kadm.Offsets{private: {0: {Topic: private}}})
		if err := errors.Join(err1, err2, err3); err != nil {
			t.Fatal(err)
		}

		for _, address := range []string{nodetest.Addr(1), nodetest.Host(1) + ":9093"} {
			advertised := nodetest.Do[*kmsg.ApiVersionsResponse](dialAs(t, cluster, address, auth.Client{}), &kmsg.ApiVersionsRequest{})
			for _, v := range advertised.ApiKeys {
				want, listed := guards[kmsg.Key(v.ApiKey)]
				if !listed {
					t.Errorf("%s has no row in guards", kmsg.NameForKey(v.ApiKey))
				}
				for version := v.MinVersion; version <= v.MaxVersion && want != public; version++ {
					name, req := fmt.Sprintf("%s v%d", kmsg.NameForKey(v.ApiKey), version), aimed(v.ApiKey, version, topic.ID)
					if resp, err := dialAs(t, cluster, address, auth.Client{}).Try(req); !errors.Is(err, io.EOF) {
						t.Errorf("%s before a login: %+v, %v", name, resp, err)
					}
					if v.ApiKey == kmsg.Produce.Int16() && version < 3 {
						continue
					}
					resp := nodetest.Do[kmsg.Response](dialAs(t, cluster, address, guest), req)
					if dirs, ok := resp.(*kmsg.DescribeLogDirsResponse); ok && version < 3 && len(dirs.Dirs) == 0 {
						continue // These versions have no field for the error.
					}
					if refused := slices.ContainsFunc(errorCodes(reflect.ValueOf(resp)), isRefusal); refused != (want == refuses) {
						t.Errorf("%s without an ACL: %+v", name, resp)
					}
					shows := func(resp kmsg.Response) bool { return strings.Contains(fmt.Sprint(resp), private) }
					if want == hides && (shows(resp) || !shows(nodetest.Do[kmsg.Response](dialAs(t, cluster, address, admin), req))) {
						t.Errorf("%s should list to the owner alone: %+v", name, resp)
					}
				}
			}
		}
	})
}

func TestTheNodesOwnAPIsNeedClusterAction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Node 2 logs in as a user that is no super user.
		cluster := nodetest.Start(t, 1, withSASL...)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		asGuest := strings.Replace(plainUsers, `username="admin" password="admin-secret"`, `username="guest" password="guest-secret"`, 1)
		if err := cluster.TryStart(ctx, 2, "sasl.jaas.config="+asGuest); err == nil {
			t.Fatal("a node without CLUSTER_ACTION joined")
		}
		cluster.Start(2, "sasl.jaas.config="+plainUsers)
	})
}

// Brokers use SASL_SSL with SCRAM, and the quorum mutual TLS.
func TestASecureClusterReplicatesAndEnforcesStoredUsersAndACLs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := authtest.NewAuthority(t)
		nodes, trust := root.Issue("node", "node1", "node2", "node3", "node4"), "ssl.truststore.certificates="+root.CertificatePEM()
		cluster := nodetest.Start(t, 3, withACLs, trust, "super.users=User:admin;User:node",
			"listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SSL", "ssl.client.auth=required",
			"ssl.keystore.key="+nodes.KeyPEM(), "ssl.keystore.certificate.chain="+nodes.CertificatePEM(),
			"ssl.principal.mapping.rules=RULE:CN=([^,]*).*/$1/", "sasl.enabled.mechanisms=SCRAM-SHA-512,SCRAM-SHA-256",
			`listener.name.plaintext.scram-sha-512.sasl.jaas.config=x.ScramLoginModule required username="admin" password="admin-secret";`)
		cluster.Start(4)
		admin := kadm.NewClient(clientAs(cluster, login(t, "SASL_SSL", "SCRAM-SHA-512", "admin", trust)))
		_, err1 := admin.CreateTopic(t.Context(), 4, 4, nil, "app-in")
		_, err2 := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "app", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "app-secret"}})
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		produce := func() error {
			time.Sleep(5 * time.Second) // For every broker to have the latest metadata.
			app := clientAs(cluster, login(t, "SASL_SSL", "SCRAM-SHA-256", "app", trust), kgo.UnknownTopicRetries(0))
			return app.ProduceSync(t.Context(), &kgo.Record{Topic: "app-in", Value: make([]byte, 500_000)}).FirstErr()
		}
		if err := produce(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Fatalf("with no ACL: %v", err)
		}
		grant := kadm.NewACLs().Topics("app-").ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:app").Operations(kadm.OpWrite)
		if _, err := admin.CreateACLs(t.Context(), grant); err != nil {
			t.Fatal(err)
		}
		cluster.Kill(1)
		cluster.Start(1)
		if err := produce(); err != nil {
			t.Fatalf("with the ACL: %v", err)
		}

		described, err := admin.DescribeBrokerConfigs(t.Context(), 2)
		if err != nil || len(described[0].Configs) == 0 {
			t.Fatal(described, err)
		}
		shown := cluster.Logs()
		for _, c := range described[0].Configs {
			shown += c.MaybeValue()
			for _, synonym := range c.Synonyms {
				if synonym.Value != nil {
					shown += *synonym.Value
				}
			}
		}
		if strings.Contains(shown, "-secret") || strings.Contains(shown, "PRIVATE KEY") {
			t.Error("a secret is in the log or in DescribeConfigs")
		}
	})
}

func TestLoginsEndAndRenew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1, append(withSASL, "connections.max.reauth.ms=60000")...)
		logIn := func(conn *nodetest.Conn, user, password string) error {
			nodetest.Do[kmsg.Response](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			resp := nodetest.Do[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)})
			if resp.ErrorCode == 0 && resp.SessionLifetimeMillis != 60_000 {
				t.Errorf("the login lasts %d ms", resp.SessionLifetimeMillis)
			}
			return kerr.ErrorForCode(resp.ErrorCode)
		}
		works := func(conn *nodetest.Conn) bool {
			_, err := conn.Try(&kmsg.MetadataRequest{Version: 12})
			return err == nil
		}
		wrong, renewed, lapsed, changed, oldest := cluster.Dial(1), cluster.Dial(1), cluster.Dial(1), cluster.Dial(1), cluster.Dial(1)
		if err := logIn(wrong, "guest", "admin-secret"); !errors.Is(err, kerr.SaslAuthenticationFailed) || works(wrong) {
			t.Errorf("a wrong password: %v", err)
		}
		nodetest.Do[kmsg.Response](oldest, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		token := "\x00guest\x00guest-secret"
		_, _ = oldest.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
		if _, err := io.ReadFull(oldest, make([]byte, 4)); err != nil || !works(oldest) {
			t.Errorf("a login with bare tokens: %v", err)
		}
		for _, conn := range []*nodetest.Conn{renewed, lapsed, changed} {
			if err := logIn(conn, "guest", "guest-secret"); err != nil || !works(conn) {
				t.Fatal(err)
			}
		}
		time.Sleep(50 * time.Second)
		if logIn(renewed, "guest", "guest-secret") != nil || logIn(changed, "admin", "admin-secret") == nil {
			t.Error("a login may be renewed by the same user only")
		}
		time.Sleep(20 * time.Second)
		if !works(renewed) || works(lapsed) || works(changed) {
			t.Error("only the renewed login should still work")
		}
	})
}

func TestNodesRenewTheirLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 3, append(withSASL, "connections.max.reauth.ms=10000")...)
		client := clientAs(cluster, login(t, "SASL_PLAINTEXT", "PLAIN", "admin"), kgo.AllowAutoTopicCreation())
		for range 10 {
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(4 * time.Second)
		}
		if strings.Contains(cluster.Logs(), "outlived") {
			t.Error("a node let its login lapse")
		}
	})
}

func TestALoginWaitsForTheStoredCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.New(t, 3, withSASL...)
		var starting sync.WaitGroup
		defer starting.Wait()
		starting.Go(func() { cluster.Start(1) })
		synctest.Wait()
		conn, answered := cluster.Dial(1), make(chan error, 1)
		go func() {
			_, err := conn.Try(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			answered <- err
		}()
		if synctest.Wait(); len(answered) > 0 {
			t.Error("a node with no metadata began a login")
		}
		starting.Go(func() { cluster.Start(2) })
		starting.Go(func() { cluster.Start(3) })
		if err := <-answered; err != nil {
			t.Error(err)
		}
	})
}
