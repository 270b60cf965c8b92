package authtest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// What a Provider's tokens say unless told otherwise.
const (
	Issuer   = "https://issuer.test"
	Audience = "millrace"
)

// Claims are those of a token. A nil value leaves one out.
type Claims = map[string]any

// Provider is an identity provider. It serves its key at /keys, and at /token gives a token to
// any client whose secret is its id and "-secret".
type Provider struct {
	// Life is that of a token. Special may replace the token for a client.
	Life    time.Duration
	Special func(clientID string) string
	// Overlap keeps replaced keys in the JWKS.
	Overlap bool
	// Down makes every request fail.
	Down               atomic.Bool
	KeyReads, Requests atomic.Int32

	t         testing.TB
	mu        sync.Mutex
	key       jose.JSONWebKey
	published []any
}

// NewProvider returns a provider with a key of its own.
func NewProvider(t testing.TB) *Provider {
	p := &Provider{t: t, Life: time.Hour}
	p.Rotate("first")
	return p
}

// Rotate replaces the key.
func (p *Provider) Rotate(keyID string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p.check(err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key = jose.JSONWebKey{Key: key, KeyID: keyID, Use: "sig", Algorithm: string(jose.ES256)}
	if !p.Overlap {
		p.published = []any{Claims{"kty": "future"}}
	}
	p.published = append(p.published, p.key.Public())
}

func (p *Provider) check(err error) {
	if err != nil {
		p.t.Error(err)
	}
}

// Keys returns the JWKS, which also has a key of a type that nobody knows.
func (p *Provider) Keys() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	text, err := json.Marshal(Claims{"keys": p.published})
	p.check(err)
	return text
}

// Token signs a token for a user, with some claims changed.
func (p *Provider) Token(user string, changes Claims) string {
	claims := Claims{"iss": Issuer, "aud": Audience, "sub": user, "iat": time.Now().Unix(), "exp": time.Now().Add(p.Life).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	p.mu.Lock()
	defer p.mu.Unlock()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key}, nil)
	p.check(err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	p.check(err)
	return token
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch id, secret, _ := r.BasicAuth(); {
	case p.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/keys":
		p.KeyReads.Add(1)
		_, _ = w.Write(p.Keys())
	case secret != id+"-secret" || r.PostFormValue("grant_type") != "client_credentials":
		w.WriteHeader(http.StatusUnauthorized)
	default:
		p.Requests.Add(1)
		token := p.Token(id, nil)
		if p.Special != nil {
			token = cmp.Or(p.Special(id), token)
		}
		_ = json.NewEncoder(w).Encode(Claims{"access_token": token, "token_type": "Bearer", "expires_in": int(p.Life.Seconds())})
	}
}
