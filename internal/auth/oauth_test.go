package auth

import (
	"encoding/base64"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/config"
)

// inProcess serves HTTP without a socket, so that fake time runs.
type inProcess struct{ http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, r)
	return w.Result(), nil
}

var tokenSettings = []string{
	"sasl.enabled.mechanisms=OAUTHBEARER", "sasl.oauthbearer.jwks.endpoint.url=https://issuer.test/keys",
	"sasl.oauthbearer.expected.issuer=" + authtest.Issuer, "listener.name.in.oauthbearer.sasl.oauthbearer.expected.audience=other," + authtest.Audience,
}

func newTokenListener(more ...string) (*Listener, error) {
	return NewListener(config.Listener{Name: "IN", Protocol: config.SASLPlaintext}, values(slices.Concat(tokenSettings, more)...), noneStored)
}

func tokenListener(t *testing.T, provider http.Handler, more ...string) *Listener {
	l := must(newTokenListener(more...))
	l.tokens.keys.from.client.Transport = inProcess{provider}
	go l.Sources()[0].Watch(t.Context(), slog.New(slog.DiscardHandler))
	return l
}

func bear(t *testing.T, l *Listener, token string) (Login, error) {
	_, login, err := l.Begin(t.Context(), oauthMechanism)([]byte("n,,\x01auth=Bearer " + token + "\x01trace=1\x01\x01"))
	return login, err
}

func TestOnlyTheProvidersTokensForThisClusterAreTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := authtest.NewProvider(t)
		l, good, now := tokenListener(t, p), p.Token("ann", nil), time.Now()
		if login, err := bear(t, l, good); err != nil || login.Principal != "User:ann" || !login.Expiry.Equal(now.Add(time.Hour+30*time.Second)) {
			t.Fatalf("got %v, %v", login, err)
		}
		parts := strings.Split(good, ".")
		withPublicKey := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: p.Keys()}, nil))
		for _, test := range []struct{ token, cause string }{
			{p.Token("ann", authtest.Claims{"exp": now.Unix() - 31}), "has expired"},
			{p.Token("ann", authtest.Claims{"exp": nil}), "never expires"},
			{p.Token("ann", authtest.Claims{"exp": "soon"}), "malformed"},
			{p.Token("ann", authtest.Claims{"nbf": now.Unix() + 90}), "not valid yet"},
			{p.Token("ann", authtest.Claims{"iss": "https://other.test"}), "another issuer"},
			{p.Token("ann", authtest.Claims{"iss": nil}), "another issuer"},
			{p.Token("ann", authtest.Claims{"aud": []string{"billing"}}), "another audience"},
			{p.Token("ann", authtest.Claims{"aud": nil}), "another audience"},
			{p.Token("", nil), "names no user"},
			{authtest.NewProvider(t).Token("ann", nil), "none of the provider's keys"},
			{parts[0] + "." + strings.Split(p.Token("admin", nil), ".")[1] + "." + parts[2], "none of the provider's keys"},
			{parts[0] + "." + parts[1] + ".", "none of the provider's keys"},
			{base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".", "not a JWT that is signed"},
			{must(jwt.Signed(withPublicKey).Claims(jwt.Claims{Subject: "ann"}).Serialize()), "not a JWT that is signed"},
		} {
			if login, err := bear(t, l, test.token); login != (Login{}) || !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), test.cause) {
				t.Errorf("got %v and %v, want %q", login, err, test.cause)
			}
		}
		for identity, taken := range map[string]bool{"a=ann": true, "a=admin": false, "ann": false} {
			if _, err := l.tokens.logIn(t.Context(), "n,"+identity+",\x01auth=Bearer "+good+"\x01\x01"); taken != (err == nil) {
				t.Errorf("acting as %q: %v", identity, err)
			}
		}
		byEmail := tokenListener(t, p, "sasl.oauthbearer.sub.claim.name=email")
		if login, err := bear(t, byEmail, p.Token("7", authtest.Claims{"email": "a@b"})); login.Principal != "User:a@b" {
			t.Errorf("got %v, %v", login, err)
		}
	})
}

func TestKeysAreFollowedThroughRotationAndOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := authtest.NewProvider(t)
		p.Life = 24 * time.Hour
		p.Down.Store(true)
		l, first := tokenListener(t, p), p.Token("ann", nil)
		expect := func(when, token string, taken, failing bool) {
			t.Helper()
			if _, err := bear(t, l, token); taken != (err == nil) || l.Sources()[0].Failing() != failing {
				t.Errorf("%s: %v, and failing is %v", when, err, !failing)
			}
		}
		expect("before any key", first, false, true)
		p.Down.Store(false)
		expect("once the provider is up", first, true, false)
		p.Rotate("second")
		second := p.Token("ann", nil)
		expect("straight after a rotation", second, true, false)
		expect("with the withdrawn key", first, false, false)

		p.Down.Store(true)
		time.Sleep(2 * time.Hour)
		expect("in an outage", second, true, true)
		p.Rotate("third")
		p.Down.Store(false)
		time.Sleep(time.Minute)
		expect("after a refresh that nobody asked for", second, false, false)

		reads := p.KeyReads.Load()
		var logins sync.WaitGroup
		for range 100 {
			logins.Go(func() { expect("in a crowd", first, false, false) })
		}
		if logins.Wait(); p.KeyReads.Load() > reads+1 {
			t.Errorf("unknown keys caused %d fetches", p.KeyReads.Load()-reads)
		}
	})
}

func TestARedirectIsNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, mux := authtest.NewProvider(t), http.NewServeMux()
		mux.Handle("/keys", p)
		mux.Handle("/moved", http.RedirectHandler("/keys", http.StatusFound))
		l := tokenListener(t, mux, "sasl.oauthbearer.jwks.endpoint.url=https://issuer.test/moved")
		if _, err := bear(t, l, p.Token("ann", nil)); err == nil || p.KeyReads.Load() > 0 {
			t.Error("it was")
		}
	})
}

func TestTokenSettingsThatWouldCheckTooLittleStopTheStart(t *testing.T) {
	for setting, want := range map[string]string{
		"sasl.oauthbearer.jwks.endpoint.url=":                              "unsigned tokens are not supported",
		"sasl.oauthbearer.jwks.endpoint.url=file:" + tempFile(t, "{}"):     "no public key",
		"sasl.oauthbearer.expected.issuer=":                                "allow.unverified.issuer",
		"listener.name.in.oauthbearer.sasl.oauthbearer.expected.audience=": "allow.unverified.audience",
	} {
		if _, err := newTokenListener(setting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", setting, err)
		}
	}
	if _, err := newTokenListener("sasl.oauthbearer.expected.issuer=", "sasl.oauthbearer.allow.unverified.issuer=true"); err != nil {
		t.Error(err)
	}
}

func TestAClientRenewsItsTokenAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := authtest.NewProvider(t)
		s := &tokenSource{from: endpoint{client: &http.Client{Transport: inProcess{p}}}, turn: make(chan struct{}, 1)}
		s.grant.TokenURL, s.grant.ClientID, s.grant.ClientSecret = "https://issuer.test/token", "node", "node-secret"
		for i, step := range []struct {
			wait         time.Duration
			down, served bool
			requests     int32
		}{{0, false, true, 1}, {29 * time.Minute, false, true, 1}, {2 * time.Minute, false, true, 2}, {59 * time.Minute, true, true, 2}, {2 * time.Minute, true, false, 2}} {
			time.Sleep(step.wait)
			p.Down.Store(step.down)
			if _, err := s.get(t.Context()); step.served != (err == nil) || p.Requests.Load() != step.requests {
				t.Errorf("step %d: %v after %d requests", i, err, p.Requests.Load())
			}
		}
	})
}

func TestOAuthSettingsNeverTravelToABroker(t *testing.T) {
	oauth := map[string]string{
		"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": "file:" + tempFile(t, "secret"),
	}
	must(NewClient(oauth))
	_, sending := Portable(oauth)
	_, receiving := NewPortableClient(oauth)
	delete(oauth, "sasl.mechanism")
	_, addressAlone := NewPortableClient(oauth)
	_, mechanismAlone := NewPortableClient(map[string]string{"sasl.mechanism": "OAUTHBEARER"})
	for _, err := range []error{sending, receiving, addressAlone, mechanismAlone} {
		if !errors.Is(err, errPortableOAuth) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzBearerMessage(f *testing.F) {
	f.Add("n,a=a=2Cb,\x01host=h\x01auth=Bearer a.b.c\x01\x01")
	f.Fuzz(func(t *testing.T, message string) {
		if _, token, err := parseBearer(message); !strings.Contains(message, token) || strings.Contains(token, "\x01") || err != nil && token != "" {
			t.Errorf("got %q, %v", token, err)
		}
	})
}
