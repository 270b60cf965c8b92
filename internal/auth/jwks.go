package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/millrace-io/millrace/internal/config"
)

const (
	providerTimeout = 10 * time.Second
	// maxProviderBytes bounds a set of keys, or a token in a file.
	maxProviderBytes = 1 << 20
	// minFetchGap keeps forged tokens from turning a node against its provider.
	minFetchGap = time.Second
	fetchRetry  = 10 * time.Second
)

// endpoint is an address of the identity provider, or a file that stands in for it.
type endpoint struct {
	url, file string
	client    *http.Client
}

// newEndpoint takes the ssl options of the login module, as Kafka does.
func newEndpoint(v *config.Values, setting config.Key[string], options map[string]string) (endpoint, error) {
	e := endpoint{url: setting.Get(v)}
	u, err := url.Parse(e.url)
	switch {
	case err == nil && u.Scheme == "file" && u.Path != "" && (u.Host == "" || u.Host == "localhost"):
		e.file = u.Path
		return e, nil
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "":
		return e, fmt.Errorf("OAUTHBEARER needs %s, as https://HOST/PATH or file:/PATH; unsigned tokens are not supported", setting.Name())
	}
	secure, _, err := baseTLS((*config.Values)(nil).With(config.Static, options))
	e.client = &http.Client{
		Timeout:   providerTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, DisableKeepAlives: true},
		// Only the address that was configured is ever called.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return e, err
}

func (e endpoint) read(ctx context.Context) ([]byte, error) {
	body, err := e.open(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxProviderBytes+1))
	if len(data) > maxProviderBytes {
		return nil, fmt.Errorf("it has over %d bytes", maxProviderBytes)
	}
	return data, err
}

func (e endpoint) open(ctx context.Context) (io.ReadCloser, error) {
	if e.file != "" {
		return os.Open(e.file)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, e.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := e.client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the answer has status %d", resp.StatusCode), resp.Body.Close())
	}
	return resp.Body, nil
}

// keySet is the provider's signing keys. Only Watch fetches them, so a node starts, and
// known keys go on working, while the provider is down.
type keySet struct {
	fault
	from    endpoint
	refresh time.Duration
	keys    atomic.Pointer[[]jose.JSONWebKey]

	wanted chan struct{}
	// next is closed at the end of the next fetch to begin.
	next atomic.Pointer[chan struct{}]
}

func newKeySet(v *config.Values, options map[string]string) (s *keySet, err error) {
	s = &keySet{refresh: config.JWKSRefresh.Get(v), wanted: make(chan struct{}, 1)}
	s.keys.Store(new([]jose.JSONWebKey))
	s.next.Store(new(make(chan struct{})))
	if s.from, err = newEndpoint(v, config.JWKSURL, options); err != nil || s.from.file == "" {
		return s, err
	}
	s.refresh = reloadInterval
	return s, s.fetch(context.Background())
}

func (s *keySet) Setting() string { return config.JWKSURL.Name() }

func (s *keySet) Watch(ctx context.Context, log *slog.Logger) {
	for {
		done := s.next.Swap(new(make(chan struct{})))
		err := s.fetch(ctx)
		if ctx.Err() != nil {
			return
		}
		s.report(log, "Cannot read the keys that sign tokens, so any old ones stay in force", err)
		close(*done)
		due := time.After(s.refresh)
		if err != nil {
			due = time.After(min(s.refresh, fetchRetry))
		}
		gap := time.After(minFetchGap)
		select {
		case <-due:
		case <-s.wanted:
		case <-ctx.Done():
		}
		select {
		case <-gap:
		case <-ctx.Done():
		}
	}
}

// renew waits for a fetch that begins after the call. A client does not retry a refused
// login, so one that is the first with a new key must not be turned away.
func (s *keySet) renew(ctx context.Context) {
	done := s.next.Load()
	select {
	case s.wanted <- struct{}{}:
	default:
	}
	select {
	case <-*done:
	case <-time.After(providerTimeout):
	case <-ctx.Done():
	}
}

func (s *keySet) fetch(ctx context.Context) error {
	data, err := s.from.read(ctx)
	var keys []jose.JSONWebKey
	if err == nil {
		keys, err = signingKeys(data)
	}
	if err != nil {
		return fmt.Errorf("%s gives no keys (%w); check that it names the provider's JWKS", s.Setting(), err)
	}
	s.keys.Store(&keys)
	return nil
}

// signingKeys passes over the keys that are for something else, as RFC 7517 asks.
func signingKeys(data []byte) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(data, &set); err != nil {
		return nil, err
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no public key for signatures")
	}
	return keys, nil
}
