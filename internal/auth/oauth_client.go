package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/millrace-io/millrace/internal/config"
)

// unstatedTokenLife is assumed where a provider does not say how long a token lasts.
const unstatedTokenLife = time.Minute

// tokenSource gets the tokens with which a node or a command logs in.
type tokenSource struct {
	from  endpoint
	grant clientcredentials.Config

	turn            chan struct{}
	token           string
	renewAt, expiry time.Time
}

func oauthLogin(v *config.Values, options map[string]string) (sasl.Mechanism, error) {
	from, err := newEndpoint(v, config.TokenURL, options)
	if err != nil {
		return nil, err
	}
	s := &tokenSource{from: from, turn: make(chan struct{}, 1), grant: clientcredentials.Config{
		TokenURL: from.url, AuthStyle: oauth2.AuthStyleInHeader,
		ClientID:     cmp.Or(config.OAuthClientID.Get(v), options["clientId"]),
		ClientSecret: cmp.Or(config.OAuthClientSecret.Get(v), options["clientSecret"]),
		Scopes:       strings.Fields(cmp.Or(config.OAuthScope.Get(v), options["scope"])),
	}}
	if from.file == "" && (s.grant.ClientID == "" || s.grant.ClientSecret == "") {
		return nil, errors.New(`sasl.jaas.config has no login for the token endpoint; add clientId="ID" clientSecret="SECRET"`)
	}
	extensions := map[string]string{}
	for option, value := range options {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			extensions[name] = value
		}
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := s.get(ctx)
		if err != nil {
			err = fmt.Errorf("%s gives no token: %w", config.TokenURL.Name(), err)
		}
		return oauth.Auth{Token: token, Extensions: extensions}, err
	}), nil
}

// get renews a token halfway through its life, and has the other half to outlast an outage.
func (s *tokenSource) get(ctx context.Context) (string, error) {
	if s.from.file != "" {
		data, err := s.from.read(ctx)
		return strings.TrimSpace(string(data)), err
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	now := time.Now()
	if now.Before(s.renewAt) {
		return s.token, nil
	}
	if now.Before(s.expiry) {
		// A provider that hangs must leave time to log in with the old token.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, providerTimeout/5)
		defer cancel()
	}
	fresh, err := s.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, s.from.client))
	if err == nil {
		s.token, s.expiry = fresh.AccessToken, cmp.Or(fresh.Expiry, now.Add(unstatedTokenLife))
	} else if !now.Before(s.expiry) {
		return "", err
	}
	s.renewAt = now.Add(s.expiry.Sub(now) / 2)
	return s.token, nil
}
