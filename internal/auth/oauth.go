package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// tokenAlgorithms leaves out "none", and those whose key to check is also the key to sign.
var tokenAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// tokenChecker is a listener's side of OAUTHBEARER.
type tokenChecker struct {
	keys     *keySet
	expected jwt.Expected
	skew     time.Duration
	subject  string
}

func newTokenChecker(v *config.Values, options map[string]string) (c *tokenChecker, err error) {
	c = &tokenChecker{
		expected: jwt.Expected{Issuer: config.TokenIssuer.Get(v), AnyAudience: config.TokenAudience.Get(v)},
		skew:     time.Duration(config.TokenSkewSeconds.Get(v)) * time.Second, subject: config.TokenSubject.Get(v),
	}
	const unchecked = "OAUTHBEARER would take tokens that were made for others; set %s, or accept that with %s=true"
	switch c.keys, err = newKeySet(v, options); {
	case err != nil:
	case c.expected.Issuer == "" && !config.AnyTokenIssuer.Get(v):
		err = fmt.Errorf(unchecked, config.TokenIssuer.Name(), config.AnyTokenIssuer.Name())
	case len(c.expected.AnyAudience) == 0 && !config.AnyTokenAudience.Get(v):
		err = fmt.Errorf(unchecked, config.TokenAudience.Name(), config.AnyTokenAudience.Name())
	}
	return c, err
}

// logIn refuses at once, without RFC 7628's further round, in which no cause reaches the user.
func (c *tokenChecker) logIn(ctx context.Context, message string) (Login, error) {
	actingAs, token, err := parseBearer(message)
	var login Login
	if err == nil {
		login, err = c.check(ctx, token)
	}
	if err == nil && actingAs != "" && User(actingAs) != login.Principal {
		err = errors.New("it is for another user than the client names; leave the authorization id out")
	}
	if err != nil {
		return Login{}, protocol.Errorf(kerr.SaslAuthenticationFailed, "the token is refused: %w", err)
	}
	return login, nil
}

// parseBearer reads a client's message of RFC 7628. Extensions mean nothing here.
func parseBearer(message string) (actingAs, token string, err error) {
	header, pairs, _ := strings.Cut(message, ",\x01")
	binding, identity, _ := strings.Cut(header, ",")
	actingAs, named := strings.CutPrefix(identity, "a=")
	if (binding == "n" || binding == "y") && (named || identity == "") {
		for pair := range strings.SplitSeq(pairs, "\x01") {
			if scheme, token, _ := strings.Cut(pair, " "); strings.EqualFold(scheme, "auth=Bearer") {
				return strings.NewReplacer("=2C", ",", "=3D", "=").Replace(actingAs), strings.TrimSpace(token), nil
			}
		}
	}
	return "", "", errors.New("the message holds no bearer token; check the client's sasl.mechanism")
}

// check never quotes a token, nor what was expected of it.
func (c *tokenChecker) check(ctx context.Context, text string) (Login, error) {
	token, err := jwt.ParseSigned(text, tokenAlgorithms)
	if err != nil {
		return Login{}, errors.New("it is not a JWT that is signed with RSA, ECDSA or EdDSA; get one from the identity provider")
	}
	key := c.signer(token)
	if key == nil {
		c.keys.renew(ctx)
		key = c.signer(token)
	}
	if key == nil && c.keys.Failing() {
		return Login{}, errors.New("no known key has signed it, and the broker cannot read the provider's keys; see the broker's log")
	}
	if key == nil {
		return Login{}, errors.New("none of the provider's keys has signed it; get one from the provider that this cluster trusts")
	}
	var claims jwt.Claims
	var all map[string]any
	if token.Claims(key, &claims, &all) != nil {
		return Login{}, errors.New("its claims are malformed; check the identity provider")
	}
	user, _ := all[c.subject].(string)
	switch err := claims.ValidateWithLeeway(c.expected, c.skew); {
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return Login{}, fmt.Errorf("it has another issuer; compare its iss with %s", config.TokenIssuer.Name())
	case errors.Is(err, jwt.ErrInvalidAudience):
		return Login{}, fmt.Errorf("it is for another audience; compare its aud with %s", config.TokenAudience.Name())
	case errors.Is(err, jwt.ErrExpired):
		return Login{}, errors.New("it has expired; get a new one")
	case err != nil:
		return Login{}, errors.New("it is not valid yet; check the clocks")
	case claims.Expiry == nil:
		return Login{}, errors.New("it never expires; have the provider set exp")
	case strings.TrimSpace(user) == "":
		return Login{}, fmt.Errorf("it names no user; compare its claims with %s", config.TokenSubject.Name())
	}
	return Login{User(user), claims.Expiry.Time().Add(c.skew)}, nil
}

// signer returns the key that has signed a token, or nil.
func (c *tokenChecker) signer(token *jwt.JSONWebToken) any {
	header := token.Headers[0]
	for _, key := range *c.keys.keys.Load() {
		if (header.KeyID == "" || header.KeyID == key.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm) && token.Claims(key.Key) == nil {
			return key.Key
		}
	}
	return nil
}
