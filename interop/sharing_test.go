package interop

import (
	"crypto/tls"
	"flag"
	"fmt"
	"maps"
	"math"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/interop/harness"
)

var sharing = flag.Bool("sharing", false, "also run the tests of quotas, tokens, certificates, voters and alerts")

func sharingTest(t *testing.T) {
	if !*sharing {
		t.Skip("run with -sharing")
	}
}

type properties = map[string]string

func merged(all ...properties) properties {
	sum := properties{}
	for _, one := range all {
		maps.Copy(sum, one)
	}
	return sum
}

// pump starts Pump.java or pump.py.
func pump(t *testing.T, c *harness.Cluster, client, topic, mode string, settings properties) *harness.Process {
	args := []string{harness.WriteProperties(t, merged(settings, properties{"bootstrap.servers": c.Bootstrap()})), topic, mode}
	if client == "librdkafka" {
		return harness.StartProcess(t, client+" "+mode, harness.Python(t, "interop/python/pump.py", args...))
	}
	java := harness.Java(t, harness.Kafka44, "interop/java/Pump.java")
	java.Flags = append(java.Flags, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+settings["sasl.oauthbearer.token.endpoint.url"])
	return harness.StartProcess(t, client+" "+mode, java.Command("Pump", args...))
}

func pumped(t *testing.T, p *harness.Process) float64 {
	t.Helper()
	if p.Wait() != 0 {
		t.Fatalf("a client failed: %s", p.Stderr())
	}
	rate, err := strconv.ParseFloat(strings.Fields(p.Stdout())[1], 64)
	noError(t, err)
	return rate
}

func TestSharingHoldsClientsToTheirQuotas(t *testing.T) {
	sharingTest(t)
	const quota = 400_000
	c := harness.Start(t, harness.Options{})
	c.CreateTopics(1, nil, "filled", "flooded", "free")
	limits := fmt.Sprintf("producer_byte_rate=%d,consumer_byte_rate=%[1]d", quota)
	c.Tool("configs", "--alter", "--add-config", limits, "--user", "ANONYMOUS", "--client", "Java")
	c.Tool("configs", "--alter", "--add-config", limits, "--entity-type", "clients", "--entity-name", "librdkafka")
	if shown := c.Tool("configs", "--describe", "--entity-type", "clients"); !strings.Contains(shown, "'librdkafka' are") || !strings.Contains(shown, "producer_byte_rate=400000") {
		t.Errorf("kafka-configs shows:\n%s", shown)
	}
	// roundTrip returns the bytes a second of a client that has no quota.
	roundTrip := func(topic string) float64 {
		const records = 20_000
		client := c.Client(kgo.ConsumeTopics(topic), kgo.ProducerBatchMaxBytes(64<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer client.Close()
		began, batch := time.Now(), make([]*kgo.Record, records)
		for i := range batch {
			batch[i] = &kgo.Record{Topic: topic, Value: make([]byte, 1000)}
		}
		noError(t, client.ProduceSync(t.Context(), batch...).FirstErr())
		for read := 0; read < records; {
			fetches := client.PollFetches(t.Context())
			noError(t, fetches.Err())
			read += fetches.NumRecords()
		}
		return records * 1000 / time.Since(began).Seconds()
	}
	roundTrip("filled")
	pumps := map[string]*harness.Process{}
	for _, client := range []string{"Java", "librdkafka"} {
		pumps[client+" produces"] = pump(t, c, client, "flooded", "flood", properties{"client.id": client})
		pumps[client+" consumes"] = pump(t, c, client, "filled", "consume", properties{"client.id": client})
	}
	for _, p := range pumps {
		p.WaitOutput("moving")
	}
	free := roundTrip("free")
	if t.Logf("the neighbour writes and reads at %.0f times the quota", free/quota); free < 5*quota {
		t.Error("the neighbour is held back")
	}
	for name, p := range pumps {
		share := pumped(t, p) / quota
		if t.Logf("%s at %.1f%% of its quota", name, 100*share); math.Abs(share-1) > 0.1 {
			t.Fail()
		}
	}

	c.Tool("configs", "--alter", "--add-config", "controller_mutation_rate=1", "--entity-type", "users", "--entity-default")
	c.Tool("topics", "--create", "--topic", "wide", "--partitions", "200")
	next := harness.Run(t, harness.Tool(t, "topics", "--bootstrap-server", c.Bootstrap(), "--create", "--topic", "next"))
	if next.Wait() == 0 || !strings.Contains(next.Stderr(), "ThrottlingQuotaExceededException") {
		t.Errorf("a topic beyond the quota: %s", next.Stderr())
	}
	if c.Product == harness.Millrace {
		p := harness.Run(t, harness.Tool(t, "configs", "--bootstrap-server", c.Bootstrap(), "--alter", "--add-config", "request_percentage=10", "--user", "ann"))
		if p.Wait() == 0 || !strings.Contains(p.Stderr(), "does not enforce") {
			t.Errorf("a quota that is not enforced: %s", p.Stderr())
		}
	}
}

func TestSharingLogsClientsInByToken(t *testing.T) {
	sharingTest(t)
	provider, forger := authtest.NewProvider(t), authtest.NewProvider(t)
	provider.Life, provider.Overlap, forger.Life = 6*time.Second, true, time.Hour
	later := time.Now().Add(time.Hour).Unix()
	bad := map[string]struct{ token, cause string }{
		"expired":  {provider.Token("ann", authtest.Claims{"iat": time.Now().Unix() - 120, "exp": time.Now().Unix() - 60}), "it has expired"},
		"forged":   {forger.Token("ann", nil), "none of the provider's keys"},
		"issuer":   {provider.Token("ann", authtest.Claims{"exp": later, "iss": "https://other.test"}), "another issuer"},
		"audience": {provider.Token("ann", authtest.Claims{"exp": later, "aud": "billing"}), "another audience"},
	}
	provider.Special = func(id string) string { return bad[id].token }
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	common := properties{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
	endpoint := properties{"sasl.oauthbearer.token.endpoint.url": server.URL + "/token"}
	module := func(id string) properties {
		return merged(endpoint, properties{
			"sasl.login.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
			"sasl.jaas.config":                  fmt.Sprintf(`org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId="%s" clientSecret="%[1]s-secret";`, id),
		})
	}
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3, Settings: merged(module("node"), properties{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT", "sasl.enabled.mechanisms": "OAUTHBEARER",
		"sasl.oauthbearer.jwks.endpoint.url": server.URL + "/keys", "sasl.oauthbearer.clock.skew.seconds": "1",
		"sasl.oauthbearer.expected.issuer": authtest.Issuer, "sasl.oauthbearer.expected.audience": authtest.Audience,
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:node;User:ann",
	})})
	harness.Output(t, exec.Command(harness.Binary(t), "topic", "create", "t", "-b", c.Bootstrap(), "--command-config", harness.WriteProperties(t, merged(common, module("ann")))))

	// Each outlives several tokens, and the key of its first.
	pumps := []*harness.Process{
		pump(t, c, "Java", "t", "trickle", merged(common, module("ann"), properties{"sasl.login.refresh.min.period.seconds": "0", "sasl.login.refresh.buffer.seconds": "0", "sasl.login.refresh.window.factor": "0.5"})),
		pump(t, c, "librdkafka", "t", "trickle", merged(common, endpoint, properties{
			"sasl.oauthbearer.method": "oidc", "sasl.oauthbearer.client.id": "ann", "sasl.oauthbearer.client.secret": "ann-secret",
		})),
	}
	for _, p := range pumps {
		p.WaitOutput("moving")
	}
	provider.Rotate("second")
	for _, p := range pumps {
		pumped(t, p)
	}
	for id, token := range bad {
		for client, settings := range map[string]properties{"Java": module(id), "librdkafka": {"token": token.token}} {
			if p := pump(t, c, client, "t", "trickle", merged(common, settings)); p.Wait() == 0 || !strings.Contains(p.Stderr(), token.cause) {
				t.Errorf("%s with the %s token: %s", client, id, p.Stderr())
			}
		}
	}
}

func TestSharingReplacesCertificatesUnderLoad(t *testing.T) {
	sharingTest(t)
	oldRoot, newRoot, dir := authtest.NewAuthority(t), authtest.NewAuthority(t), t.TempDir()
	write := func(name, content string) string {
		noError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	storeOf := func(id *authtest.Identity) string { return id.KeyPEM() + id.CertificatePEM() }
	both := oldRoot.CertificatePEM() + newRoot.CertificatePEM()
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3, Settings: properties{
		"listener.security.protocol.map": "PLAINTEXT:SSL,CONTROLLER:SSL", "ssl.client.auth": "required",
		"ssl.keystore.location": write("node", storeOf(oldRoot.Issue("old"))), "ssl.truststore.location": write("trust", oldRoot.CertificatePEM()),
	}})
	keys, trust := write("client", storeOf(oldRoot.Issue("client"))), write("client-trust", both)
	settings := properties{"security.protocol": "SSL", "ssl.keystore.type": "PEM", "ssl.keystore.location": keys, "ssl.truststore.type": "PEM", "ssl.truststore.location": trust}
	harness.Output(t, exec.Command(harness.Binary(t), "topic", "create", "t", "--partitions", "3", "-b", c.Bootstrap(), "--command-config", harness.WriteProperties(t, settings)))
	once := properties{"retries": "0", "enable.idempotence": "false", "acks": "all"}
	pumps := []*harness.Process{
		pump(t, c, "Java", "t", "trickle", merged(once, settings)),
		pump(t, c, "librdkafka", "t", "trickle", merged(once, properties{"security.protocol": "SSL", "ssl.key.location": keys, "ssl.certificate.location": keys, "ssl.ca.location": trust})),
	}
	for _, p := range pumps {
		p.WaitOutput("moving")
	}

	// Beside the clients that stay connected, each of these requests has a new handshake.
	security, err := auth.NewClient(settings)
	noError(t, err)
	requests := 0
	probeUntil := func(done func(n *harness.Node, shown string) bool) {
		for _, n := range c.Nodes {
			harness.Eventually(t, func() error {
				conn, err := tls.Dial("tcp", n.Addr, security.TLSFor("127.0.0.1"))
				noError(t, err)
				defer conn.Close()
				_, err = conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 1))
				noError(t, err)
				_, err = conn.Read(make([]byte, 4))
				noError(t, err)
				shown := conn.ConnectionState().PeerCertificates[0].Subject.CommonName
				if requests++; !done(n, shown) {
					return fmt.Errorf("node %d shows %q", n.ID, shown)
				}
				return nil
			})
		}
	}
	write("trust", both)
	write("node", "not a store")
	probeUntil(func(n *harness.Node, shown string) bool {
		return shown == "old" && strings.Contains(n.Stderr(), "the old one stays in force")
	})
	write("node", storeOf(newRoot.Issue("new")))
	probeUntil(func(_ *harness.Node, shown string) bool { return shown == "new" })
	if slices.ContainsFunc(pumps, func(p *harness.Process) bool { return !p.Running() }) {
		t.Error("the load ended before the certificate was replaced")
	}
	probeUntil(func(*harness.Node, string) bool { return !slices.ContainsFunc(pumps, (*harness.Process).Running) })
	t.Logf("no failure in %d handshakes, or at %.0f and %.0f bytes a second", requests, pumped(t, pumps[0]), pumped(t, pumps[1]))
}

func TestSharingChangesVotersByKafkasTool(t *testing.T) {
	sharingTest(t)
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 4, Settings: properties{
		"process.roles": "broker,controller", "controller.listener.names": "CONTROLLER", "balance.interval.ms": "200",
	}})
	c.CreateTopics(4, nil, "t")
	directories, leader := map[string]string{}, ""
	expect := func(want string) {
		t.Helper()
		var voters []string
		table := c.Tool("metadata-quorum", "describe", "--replication")
		for _, row := range regexp.MustCompile(`(?m)^(\d)\s+(\S+).*\s(Leader|Follower|Observer)`).FindAllStringSubmatch(table, -1) {
			if directories[row[1]] = row[2]; row[3] != "Observer" {
				voters = append(voters, row[1])
			}
			if row[3] == "Leader" {
				leader = row[1]
			}
		}
		if slices.Sort(voters); strings.Join(voters, "") != want {
			t.Fatalf("want the voters %s:\n%s", want, table)
		}
	}
	remove := func(id string) {
		c.Tool("metadata-quorum", "remove-controller", "--controller-id", id, "--controller-directory-id="+directories[id])
	}
	expect("1234")
	drained := leader
	if said := harness.Output(t, exec.Command(harness.Binary(t), "cluster", "drain", drained, "-b", c.Bootstrap())); !strings.Contains(said, "remove-controller") {
		t.Errorf("drain says: %s", said)
	}
	remove(drained)
	rest := strings.Replace("1234", drained, "", 1)
	expect(rest)
	n := c.Node(int32(drained[0] - '0'))
	n.Stop()
	n.Start()
	expect(rest)
	c.Tool("metadata-quorum", "--command-config", harness.WriteProperties(t, merged(n.Settings, properties{"log.dirs": n.DataDir})), "add-controller")
	expect("1234")

	dead := leader
	c.Node(int32(dead[0] - '0')).Kill()
	remove(dead)
	expect(strings.Replace("1234", dead, "", 1))
}
