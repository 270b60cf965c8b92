package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/config"
)

// reloadInterval is how often a file is read. Its content is compared, since neither a
// swapped link nor a restored copy need have a new time.
const reloadInterval = time.Second

// Source is a file or an address whose content can change while a node runs.
type Source interface {
	// Setting is the one that names it.
	Setting() string
	// Watch follows it until ctx ends.
	Watch(ctx context.Context, log *slog.Logger)
	// Failing reports whether what is in force is older than what could not be used.
	Failing() bool
}

// fault is a source's last failure. One goroutine reports it.
type fault struct{ text atomic.Pointer[string] }

func (f *fault) Failing() bool { return f.text.Load() != nil }

func (f *fault) report(log *slog.Logger, message string, err error) {
	if err == nil {
		f.text.Store(nil)
	} else if last := f.text.Swap(new(err.Error())); last == nil || *last != err.Error() {
		log.Error(message, "cause", err)
	}
}

// stores holds the key store and the trust store in force.
type stores struct {
	keys  *store[[]tls.Certificate]
	trust *store[*x509.CertPool]
}

func openStores(v *config.Values) (s *stores, err error) {
	s = new(stores)
	if s.keys, err = openStore(v, config.KeystoreLocation, loadKeystore, checkDates); err != nil {
		return nil, err
	}
	s.trust, err = openStore(v, config.TruststoreLocation, loadTruststore, func(*x509.CertPool) error { return nil })
	return s, err
}

// current returns a copy of some settings, with the stores in force.
func (s *stores) current(settings *tls.Config) *tls.Config {
	c, roots := settings.Clone(), s.trust.get()
	c.Certificates, c.RootCAs, c.ClientCAs = s.keys.get(), roots, roots
	return c
}

func (s *stores) sources() (files []Source) {
	if s != nil && s.keys.path != "" {
		files = append(files, s.keys)
	}
	if s != nil && s.trust.path != "" {
		files = append(files, s.trust)
	}
	return files
}

func checkDates(pairs []tls.Certificate) error {
	if leaf, now := pairs[0].Leaf, time.Now(); now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return fmt.Errorf("its certificate is valid from %s to %s; give one that is valid now", leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

type digest = [sha256.Size]byte

// store is what a file held when it was last fit for use.
type store[T any] struct {
	fault
	setting config.Key[string]
	path    string
	load    func() (T, error)
	vet     func(T) error
	value   atomic.Pointer[T]
	inForce digest
}

func openStore[T any](v *config.Values, location config.Key[string], load func(*config.Values) (T, error), vet func(T) error) (*store[T], error) {
	s := &store[T]{setting: location, path: location.Get(v), load: func() (T, error) { return load(v) }, vet: vet}
	if s.path != "" {
		_, s.inForce = s.read()
	}
	value, err := s.load()
	s.value.Store(&value)
	return s, err
}

func (s *store[T]) get() T          { return *s.value.Load() }
func (s *store[T]) Setting() string { return s.setting.Name() }

// read leaves it to load to say why a file cannot be read.
func (s *store[T]) read() ([]byte, digest) {
	data, _ := storeBytes(s.setting, s.path)
	return data, sha256.Sum256(data)
}

func (s *store[T]) Watch(ctx context.Context, log *slog.Logger) {
	log = log.With("file", s.path)
	for last := s.inForce; ; {
		select {
		case <-time.After(reloadInterval):
		case <-ctx.Done():
			return
		}
		data, seen := s.read()
		// Half of a file can be a valid store, so a file must have come to rest.
		switch seen {
		case s.inForce:
			s.report(log, "", nil)
		case last:
			s.reload(log, data, seen)
		}
		last = seen
	}
}

func (s *store[T]) reload(log *slog.Logger, data []byte, seen digest) {
	value, err := s.load()
	if _, after := s.read(); after != seen {
		return
	}
	if err == nil {
		err = s.vet(value)
	}
	if err == nil && bytes.Count(data, []byte("-----BEGIN ")) != bytes.Count(data, []byte("-----END ")) {
		err = errors.New("it ends in the middle of a PEM block; write it again")
	}
	if s.report(log, "A changed store cannot be used, so the old one stays in force", err); err == nil {
		s.value.Store(&value)
		s.inForce = seen
		log.Info("Reloaded a store")
	}
}
