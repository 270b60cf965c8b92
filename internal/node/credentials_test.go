package node_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+".new", []byte(content), 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestASessionEndsWithItsTokenAndNodesRenewTheirs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, dir := authtest.NewProvider(t), t.TempDir()
		p.Life, p.Overlap = 20*time.Second, true // A node may be logging in as the key changes.
		keys, token := filepath.Join(dir, "keys"), filepath.Join(dir, "token")
		issue := func(keyID string) {
			p.Rotate(keyID)
			writeFile(t, keys, string(p.Keys()))
			writeFile(t, token, p.Token("node", nil)+"\n")
		}
		issue("a")
		c := nodetest.Start(t, 2, "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT", "sasl.enabled.mechanisms=OAUTHBEARER",
			"listener.name.plaintext.oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
			"sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
			"sasl.oauthbearer.jwks.endpoint.url=file:"+keys, "sasl.oauthbearer.token.endpoint.url=file://"+token, "sasl.oauthbearer.clock.skew.seconds=0",
			"sasl.oauthbearer.expected.issuer="+authtest.Issuer, "sasl.oauthbearer.expected.audience="+authtest.Audience)
		conn := dialAs(t, c, nodetest.Addr(1), auth.Client{})
		nodetest.Do[kmsg.Response](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
		answer := nodetest.Do[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + p.Token("ann", nil) + "\x01\x01")})
		if answer.ErrorCode != 0 || answer.SessionLifetimeMillis <= 19_000 || answer.SessionLifetimeMillis > 20_000 {
			t.Fatalf("the login's answer is %+v", answer)
		}
		client := clientAs(c, login(t, "SASL_PLAINTEXT", "OAUTHBEARER", "", "sasl.oauthbearer.token.endpoint.url=file:"+token))
		if _, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 2, map[string]*string{"min.insync.replicas": new("2")}, "t"); err != nil {
			t.Fatal(err)
		}
		for round := range 10 {
			time.Sleep(6 * time.Second)
			issue(strings.Repeat("b", round+1))
			if _, err := conn.Try(&kmsg.MetadataRequest{Version: 12}); round < 3 && err != nil || round == 3 && !errors.Is(err, io.EOF) {
				t.Errorf("after %d s, the first session gives %v", 6*(round+1), err)
			}
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
		if strings.Contains(c.Logs(), "Cannot log in") {
			t.Error("a node was refused")
		}
	})
}

func TestStoresAreReloadedAndABadOneIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		oldRoot, newRoot, dir := authtest.NewAuthority(t), authtest.NewAuthority(t), t.TempDir()
		storeOf := func(root *authtest.Identity, name string) string {
			id := root.Issue(name, "node1", "node2")
			return id.KeyPEM() + id.CertificatePEM()
		}
		keys, trust := writeFile(t, filepath.Join(dir, "keys"), storeOf(oldRoot, "old")), writeFile(t, filepath.Join(dir, "trust"), oldRoot.CertificatePEM())
		c := nodetest.New(t, 1, "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL", "ssl.client.auth=required",
			"ssl.keystore.location="+keys, "ssl.truststore.location="+trust)
		c.Console = true
		c.StartAll(1, 2)
		both := oldRoot.CertificatePEM() + newRoot.CertificatePEM()
		clientOf := func(root *authtest.Identity) *tls.Config {
			settings := login(t, "SSL", "", "", "ssl.keystore.key="+storeOf(root, "client"), "ssl.truststore.certificates="+both).TLSFor("node1")
			settings.ClientSessionCache = tls.NewLRUClientSessionCache(1)
			return settings
		}
		connect := func(settings *tls.Config) (*nodetest.Conn, string) {
			socket := tls.Client(c.Dial(1), settings)
			conn := nodetest.NewConn(t, socket)
			if _, err := conn.Try(&kmsg.ApiVersionsRequest{}); err != nil {
				return nil, "refused"
			}
			return conn, socket.ConnectionState().PeerCertificates[0].Subject.CommonName
		}
		expect := func(settings *tls.Config, want string, failing bool) {
			t.Helper()
			time.Sleep(3 * time.Second)
			if _, got := connect(settings); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			if page := scrape(t, c, 1); strings.Contains(page, `.location"} 1`) != failing {
				t.Errorf("millrace_reload_failing should be %v", failing)
			}
		}
		resuming := clientOf(oldRoot)
		standing, _ := connect(resuming)
		expect(clientOf(newRoot), "refused", false)

		writeFile(t, trust, both[:len(both)-100])
		expect(clientOf(oldRoot), "old", true)
		writeFile(t, trust, both)
		expect(clientOf(newRoot), "old", false)

		renewed := storeOf(newRoot, "new")
		expired := newRoot.Expired("stale")
		for _, bad := range []string{"", "junk", newRoot.KeyPEM() + oldRoot.CertificatePEM(), expired.KeyPEM() + expired.CertificatePEM()} {
			writeFile(t, keys, bad)
			expect(clientOf(oldRoot), "old", true)
		}
		if logs := c.Logs(); !strings.Contains(logs, "none of its certificates belongs to its key") || !strings.Contains(logs, "give one that is valid now") {
			t.Error("the log does not say why")
		}
		writeFile(t, keys, renewed)
		expect(clientOf(oldRoot), "new", false)

		writeFile(t, trust, newRoot.CertificatePEM())
		expect(clientOf(newRoot), "new", false)
		expect(resuming, "refused", false)
		nodetest.Do[kmsg.Response](standing, &kmsg.ApiVersionsRequest{})

		// Node 2 has never restarted, and must now call with the new key and trust the new root.
		c.Kill(1)
		c.Start(1)
		time.Sleep(10 * time.Second)
		expectPage(t, c, 2, nodetest.MonitorPort+"/readyz", http.StatusOK, "")
	})
}

func TestAKeyStoreMayBeAMountedSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root, dir := authtest.NewAuthority(t), t.TempDir()
		old, renewed := root.Issue("old", "node1"), root.Issue("new", "node1")
		key, chain := writeFile(t, filepath.Join(dir, "tls.key"), old.KeyPEM()), writeFile(t, filepath.Join(dir, "tls.crt"), old.CertificatePEM())
		c := nodetest.New(t, 1, "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL", "ssl.client.auth=required",
			"ssl.keystore.location="+dir, "ssl.truststore.certificates="+root.CertificatePEM())
		c.StartAll(1)
		client := login(t, "SSL", "", "", "ssl.keystore.key="+old.KeyPEM()+old.CertificatePEM(), "ssl.truststore.certificates="+root.CertificatePEM())
		expect := func(want string) {
			t.Helper()
			time.Sleep(3 * time.Second)
			socket := tls.Client(c.Dial(1), client.TLSFor("node1"))
			if _, err := nodetest.NewConn(t, socket).Try(&kmsg.ApiVersionsRequest{}); err != nil {
				t.Fatal(err)
			}
			if got := socket.ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
				t.Errorf("the node shows %q, want %q", got, want)
			}
		}
		writeFile(t, key, renewed.KeyPEM())
		expect("old")
		writeFile(t, chain, renewed.CertificatePEM())
		expect("new")
	})
}
