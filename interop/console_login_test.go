package interop

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/interop/harness"
)

// answerLogins stands in for the browser's dialog, with whatever the answer is by then.
func (b *browser) answerLogins(answer *atomic.Pointer[fetch.AuthChallengeResponse]) {
	ctx, stop := context.WithCancel(b.ctx)
	var answering sync.WaitGroup
	paused, challenges := chromedp.Events(ctx, fetch.RequestPaused), chromedp.Events(ctx, fetch.AuthRequired)
	// A request that the page has dropped meanwhile cannot be continued.
	answering.Go(func() {
		for event, err := range paused {
			if err == nil {
				_, _ = chromedp.Call(ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: event.RequestID})
			}
		}
	})
	answering.Go(func() {
		for event, err := range challenges {
			if err == nil {
				_, _ = chromedp.Call(ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: event.RequestID, AuthChallengeResponse: answer.Load()})
			}
		}
	})
	b.t.Cleanup(func() {
		stop()
		answering.Wait()
	})
	if _, err := chromedp.Call(b.ctx, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)}); err != nil {
		b.t.Fatal(err)
	}
}

func TestConsoleLogsInOverHTTPSAndSaysWhatIsHidden(t *testing.T) {
	t.Parallel()
	cluster, identity := consoleCluster(t, 1), authtest.NewAuthority(t).Issue("node", "127.0.0.1")
	node := cluster.Node(1)
	address := node.Console
	// Only a console that listens beyond loopback has TLS.
	node.Console = strings.Replace(address, "127.0.0.1", "0.0.0.0", 1)
	node.Settings["listeners"] += ",SASL_SSL://" + harness.FreeAddr(t)
	node.Settings["ssl.keystore.key"] = strings.ReplaceAll(identity.KeyPEM(), "\n", " ")
	node.Settings["ssl.keystore.certificate.chain"] = strings.ReplaceAll(identity.CertificatePEM(), "\n", " ")
	node.Settings["authorizer.class.name"], node.Settings["super.users"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "User:ANONYMOUS"
	node.Settings["sasl.enabled.mechanisms"], node.Settings["sasl.jaas.config"] = "PLAIN", `x.PlainLoginModule required user_guest="guest-secret";`
	cluster.Start()

	key := sha256.Sum256(identity.Certificate.RawSubjectPublicKeyInfo)
	trust := chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:]))
	r := &consoleRun{newBrowser(t, "https://"+address+"/", trust), cluster, cluster.Client()}
	cluster.CreateTopics(1, nil, "hidden")
	r.produce("hidden", 5)
	r.commit("readers", "hidden", 1)
	r.settle(r.thread("app", "a", "@hidden > read > drop"))
	_, err := cluster.Admin().CreateACLs(t.Context(), kadm.NewACLs().Allow("User:guest").AllowHosts().
		Groups("readers", "app").Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	r.check(err)

	r.failing.Store(true)
	var answer atomic.Pointer[fetch.AuthChallengeResponse]
	answer.Store(&fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseCancelAuth})
	r.answerLogins(&answer)
	r.open("topics", "You are not logged in")
	r.shoot("login-cancelled")

	answer.Store(&fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseProvideCredentials, Username: "guest", Password: "guest-secret"})
	r.click("main a")
	r.shows("#user", "guest")
	r.shows("td .lag", "Not allowed to see")
	for _, page := range []string{"topics", "groups", "groups/readers", "applications/app", "brokers"} {
		r.open(page, "Not allowed to see", "!hidden", "!No topics yet", "!did not answer")
		r.shoot("guest-" + strings.ReplaceAll(page, "/", "-"))
	}
	r.shows(".figures", "1 of 1", "!0")
}
