package console_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/console/consoletest"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
)

func as(user string) kgo.Opt {
	return kgo.SASL(plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism())
}

func TestAUserSeesOnlyWhatACLsAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3,
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:admin", "sasl.enabled.mechanisms=PLAIN",
			`sasl.jaas.config=x.PlainLoginModule required username="admin" password="admin-secret" user_admin="admin-secret" user_guest="guest-secret";`,
			"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT")
		admin := v.cluster.Client(as("admin"))
		fill(t, admin, "open", 3, "payload")
		fill(t, admin, "hidden", 3, "payload")
		thread := func(group, text string) *consoletest.Thread {
			return &consoletest.Thread{Client: admin, Group: group, ID: text, Description: consoletest.Describe(text)}
		}
		former := thread("mine", "@hidden > a > b")
		settle(t, former, thread("theirs", "@open > a > b"), thread("mixed", "@hidden > a > b"))
		check(t, former.Leave(t.Context()))
		_, err := kadm.NewClient(admin).CreateACLs(t.Context(), kadm.NewACLs().Allow("User:guest").AllowHosts().
			Topics("open").Groups("mine", "mixed", "readers", "steady").Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
		check(t, err)
		writer := thread("mine", "@open > a > b > @hidden")
		writer.ID = "writer"
		settle(t, writer)
		check(t, v.cluster.Client(as("admin"), kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("open", "hidden")).PollFetches(t.Context()).Err())

		// No version of this one has had the hidden topic.
		settle(t, thread("steady", "@open > a > b"))
		if err := thread("steady", "@hidden > a > b").Beat(t.Context()); !errors.Is(err, kerr.InvalidRequest) {
			t.Fatalf("a changed topology gave %v", err)
		}

		for v.node = 1; v.node <= 3; v.node++ {
			for _, v.user = range []string{"", "stranger"} {
				for _, path := range []string{"/", "/metrics", "/api/v1/topics", "/api/v1/cluster"} {
					v.expect(path, http.StatusUnauthorized)
				}
				v.expect("/readyz", http.StatusOK)
			}
			v.expect("/", http.StatusUnauthorized, "<!doctype html>", "You are not logged in")
			v.user = "admin"
			v.expect("/api/v1/topics", http.StatusOK, "!restricted")
			v.expect("/api/v1/history?group=theirs", http.StatusOK, "theirs")
			v.expect("/api/v1/applications/mine", http.StatusOK, "hidden")
			v.expect("/api/v1/topics/open/records", http.StatusOK, "payload")
			v.expect("/metrics", http.StatusOK, "millrace_ready 1")

			v.user = "guest"
			for _, path := range []string{"applications", "applications/mine", "applications/mine/topology", "flow", "topics", "topics/open", "groups", "groups/readers", "applications/steady"} {
				v.expect("/api/v1/"+path, http.StatusOK, `"open"`, "!hidden", "!theirs")
			}
			v.expect("/api/v1/session", http.StatusOK, `"user":"User:guest"`)
			v.expect("/api/v1/topics", http.StatusOK, `"restricted":true`)
			v.expect("/api/v1/applications", http.StatusOK, `"denied":true`, `"restricted":true`, "!warnings")
			v.expect("/api/v1/groups/readers", http.StatusOK, `"withheld":true`, `"lag":-1`)
			v.expect("/api/v1/applications/mine", http.StatusOK, `"historyWithheld":true`, "!missingOutputs")
			v.expect("/api/v1/flow", http.StatusOK, `!"missing"`)
			v.expect("/api/v1/history?group=steady&group=theirs&group=mixed&group=readers", http.StatusOK, "steady", "!theirs", "!mixed", "!readers")
			v.expect("/api/v1/applications/theirs", http.StatusNotFound)
			v.expect("/api/v1/applications/mixed", http.StatusForbidden, "!hidden")
			v.expect("/api/v1/topics/hidden", http.StatusNotFound)
			v.expect("/api/v1/topics/open/records", http.StatusForbidden, "!payload")
			v.expect("/api/v1/cluster", http.StatusOK, "!RUNNING", "!quorum")
			v.expect("/metrics", http.StatusOK, "!millrace_ready", "!millrace_requests", "!hidden", "!theirs")
		}

		guest := v.cluster.Client(append(inspect.ClientOptions(), as("guest"))...)
		// An application that cannot be read may use any topic.
		if _, _, err := action.FindOrphans(t.Context(), action.Cluster{Inspector: inspect.OverClient(guest)}); err == nil || !strings.Contains(err.Error(), `"mixed" has a topic`) {
			t.Errorf("a search for orphans gave %v", err)
		}
		for req, want := range map[inspect.Request]error{
			{Subject: inspect.OfNode}:                         kerr.ClusterAuthorizationFailed,
			{Subject: inspect.OfApplication, Group: "theirs"}: kerr.GroupAuthorizationFailed,
			{Subject: inspect.OfHistory, Group: "theirs"}:     kerr.GroupAuthorizationFailed,
			{Subject: inspect.OfGroup, Group: "theirs"}:       kerr.GroupAuthorizationFailed,
			{Subject: 99}: kerr.InvalidRequest,
		} {
			resp, err := guest.Broker(1).Request(t.Context(), &req)
			if check(t, err); !errors.Is(resp.(*inspect.Response).Err(), want) {
				t.Errorf("%+v gave %v, want %v", req, resp.(*inspect.Response).Err(), want)
			}
		}

		v.cluster.Stop(3)
		v.node = 1
		v.expect("/api/v1/topics/open", http.StatusOK, `"underReplicated":3,"minIsrUnknown":3`)
	})
}

func TestBeyondLoopbackALoginIsEncryptedAsClientsAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := authtest.NewAuthority(t)
		identity := root.Issue("node", "node1")
		v := start(t, 1, "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT",
			"ssl.keystore.key="+identity.KeyPEM(), "ssl.keystore.certificate.chain="+identity.CertificatePEM(), "sasl.enabled.mechanisms=SCRAM-SHA-256",
			`sasl.jaas.config=x.ScramLoginModule required username="admin" password="admin-secret";`)
		v.expect("/healthz", http.StatusBadRequest, "HTTPS")
		v.tls = &tls.Config{RootCAs: x509.NewCertPool()}
		v.tls.RootCAs.AddCert(root.Certificate)
		v.user = "admin"
		v.expect("/api/v1/cluster", http.StatusOK, "RUNNING")
		v.user = "other"
		v.expect("/api/v1/cluster", http.StatusUnauthorized)
	})
}

func TestAnotherMachineIsNotAskedForAPasswordOverPlainHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := memnet.New()
		cfg, err := config.NewNode(map[string]string{
			"log.dirs": "/data", "listeners": "SASL_PLAINTEXT://node1:9092", "sasl.enabled.mechanisms": "PLAIN",
			"sasl.jaas.config": `x.PlainLoginModule required user_admin="secret";`,
		})
		check(t, err)
		n, err := node.Start(t.Context(), node.Options{Config: cfg, FS: vfs.NewMem(), Network: fabric.Host("node1"), Console: node.ConsoleOptions{Address: "node1:9080"}})
		check(t, err)
		defer func() { check(t, n.Stop(context.Background())) }()
		client := http.Client{Transport: &http.Transport{DialContext: fabric.Host("browser").DialContext, DisableKeepAlives: true}}
		for url, want := range map[string]int{
			"node1:9080/": http.StatusForbidden, "admin:secret@node1:9080/metrics": http.StatusForbidden, "node1:9080/readyz": http.StatusOK,
		} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+url, nil)
			check(t, err)
			resp, err := client.Do(req)
			check(t, err)
			if check(t, resp.Body.Close()); resp.StatusCode != want || resp.Header.Get("WWW-Authenticate") != "" {
				t.Errorf("%s gave %s with %v", url, resp.Status, resp.Header)
			}
		}
	})
}

func TestWhereTheConsoleMayListen(t *testing.T) {
	const taken = "localhost:9999"
	for name, c := range map[string]struct {
		options      node.ConsoleOptions
		url, refusal string
	}{
		"off":               {},
		"loopback":          {options: node.ConsoleOptions{Address: "localhost:9080"}, url: "http://localhost:9080"},
		"default taken":     {options: node.ConsoleOptions{Address: taken, Optional: true}},
		"chosen taken":      {options: node.ConsoleOptions{Address: taken}, refusal: "move the console"},
		"network":           {options: node.ConsoleOptions{Address: ":9080"}, refusal: "--console-public"},
		"network, accepted": {options: node.ConsoleOptions{Address: ":9080", Public: true}, url: "http://localhost:9080"},
		"no address":        {options: node.ConsoleOptions{Address: "9080"}, refusal: "write host:port"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := memnet.New().Host("localhost")
				other, err := host.Listen(taken)
				check(t, err)
				defer func() { check(t, other.Close()) }()
				cfg, err := config.NewNode(map[string]string{"log.dirs": "/data", "listeners": "PLAINTEXT://localhost:9092"})
				check(t, err)
				n, err := node.Start(t.Context(), node.Options{Config: cfg, FS: vfs.NewMem(), Network: host, Console: c.options})
				if err != nil {
					if c.refusal == "" || !strings.Contains(err.Error(), c.refusal) {
						t.Fatalf("got %v, want %q", err, c.refusal)
					}
					return
				}
				if c.refusal != "" || n.ConsoleURL() != c.url {
					t.Errorf("it started with a console at %q", n.ConsoleURL())
				}
				check(t, n.Stop(context.Background()))
			})
		})
	}
}
