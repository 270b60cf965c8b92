package auth

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const plainMechanism, oauthMechanism = "PLAIN", "OAUTHBEARER"

// Exchange takes a client's next SASL token and returns the reply. The login is zero
// until it has succeeded.
type Exchange func(token []byte) (reply []byte, login Login, err error)

// Login is who a client has proved to be.
type Login struct {
	Principal Principal
	Expiry    time.Time // Zero if the proof lasts.
}

// Listener is how one listener protects its connections and learns who calls.
type Listener struct {
	TLS          *tls.Config // Nil for none.
	Mechanisms   []string    // Empty if clients do not log in.
	Lifetime     time.Duration
	FailureDelay time.Duration
	// Secret, if set, returns the cluster's secret, or nil while it has none.
	Secret func() []byte

	stores    *stores
	tokens    *tokenChecker
	mapping   []mappingRule
	passwords map[string]string // The users of PLAIN.
	// firstUsers are those that the settings name for SCRAM. They let nodes, and
	// an operator, in before any credential is stored.
	firstUsers map[Account]*firstUser
	stored     func(Account) *Credential
	ownSecret  []byte // Stands in for the cluster's.
}

type firstUser struct {
	password   string
	credential atomic.Pointer[Credential] // For the salt last used.
}

// NewListener reads a listener's settings. Stored returns the cluster's
// credential for an account, or nil.
func NewListener(l config.Listener, all *config.Values, stored func(Account) *Credential) (*Listener, error) {
	s := &Listener{stored: stored, firstUsers: map[Account]*firstUser{}, passwords: map[string]string{}}
	if err := s.configure(l, all); err != nil {
		return nil, fmt.Errorf("listener %s: %w", l.Name, err)
	}
	return s, nil
}

func (s *Listener) configure(l config.Listener, all *config.Values) (err error) {
	v := all.ForListener(l.Name, "")
	if l.Protocol.HasTLS() {
		clientAuth := config.SSLClientAuth.Get(v)
		if l.Protocol.HasSASL() {
			// As in Kafka, a SASL listener asks for certificates only if told by name.
			clientAuth = config.SSLClientAuth.Get(all.With(config.Static, map[string]string{config.SSLClientAuth.Name(): "none"}).ForListener(l.Name, ""))
		}
		if s.TLS, s.stores, err = serverTLS(v, clientAuth); err != nil {
			return err
		}
		if s.mapping, err = parseMappingRules(config.PrincipalMappingRules.Get(v)); err != nil {
			return err
		}
	}
	if !l.Protocol.HasSASL() {
		s.refuseUnmapped()
		return nil
	}
	s.Mechanisms, s.FailureDelay, s.ownSecret = config.SASLEnabledMechanisms.Get(v), config.FailedLoginDelay.Get(v), []byte(rand.Text())
	for _, mechanism := range s.Mechanisms {
		v := all.ForListener(l.Name, mechanism)
		if lifetime := config.MaxReauth.Get(v); lifetime > 0 && (s.Lifetime == 0 || lifetime < s.Lifetime) {
			s.Lifetime = lifetime
		}
		if err := s.readUsers(l.Name, mechanism, v); err != nil {
			return err
		}
		if mechanism == plainMechanism && len(s.passwords) == 0 {
			return fmt.Errorf(`PLAIN has no users; add user_NAME="PASSWORD" to listener.name.%s.plain.sasl.jaas.config`, strings.ToLower(l.Name))
		}
	}
	return nil
}

// refuseUnmapped fails the handshake of a certificate that names no user, which
// would otherwise pass wildcard grants and escape every denial by name.
func (s *Listener) refuseUnmapped() {
	if s.TLS == nil {
		return
	}
	checkSuite := s.TLS.VerifyConnection
	s.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		if shown := state.PeerCertificates; len(shown) > 0 && s.Principal(shown[0]) == "" {
			return fmt.Errorf("no rule fits the subject %.200q; add one, or DEFAULT, to ssl.principal.mapping.rules", subjectOf(shown[0]))
		}
		return checkSuite(state)
	}
}

func (s *Listener) readUsers(listener, mechanism string, v *config.Values) error {
	options, err := loginOptions(v, listener, mechanism)
	if err != nil {
		return err
	}
	if mechanism == oauthMechanism {
		s.tokens, err = newTokenChecker(v, options)
	} else if mechanism == plainMechanism {
		for key, password := range options {
			if user, ok := strings.CutPrefix(key, "user_"); ok {
				s.passwords[user] = password
			}
		}
	} else if options["username"] != "" && options["password"] != "" {
		account := Account{options["username"], scramByName[mechanism]}
		s.firstUsers[account], err = &firstUser{password: options["password"]}, account.Check()
	}
	return err
}

// Principal returns who a connection is before any login. It is empty if no
// mapping rule fits the certificate, which only a SASL listener lets pass.
func (s *Listener) Principal(certificate *x509.Certificate) Principal {
	if certificate == nil {
		return Anonymous
	}
	return mapSubject(s.mapping, subjectOf(certificate))
}

// Sources returns what the listener must keep reading while it serves.
func (s *Listener) Sources() []Source {
	sources := s.stores.sources()
	if s.tokens != nil {
		sources = append(sources, s.tokens.keys)
	}
	return sources
}

// CertificateExpiry returns when the first certificate of the chain in force ends, or zero.
func (s *Listener) CertificateExpiry() (first time.Time) {
	if s.stores == nil {
		return first
	}
	for _, der := range s.stores.keys.get()[0].Certificate {
		// Clients have their own copy of a root.
		if c, err := x509.ParseCertificate(der); err == nil && (first.IsZero() || c.NotAfter.Before(first) && !bytes.Equal(c.RawSubject, c.RawIssuer)) {
			first = c.NotAfter
		}
	}
	return first
}

// Begin starts a login by one of the listener's mechanisms.
func (s *Listener) Begin(ctx context.Context, mechanism string) Exchange {
	if mechanism == oauthMechanism {
		return func(message []byte) ([]byte, Login, error) {
			login, err := s.tokens.logIn(ctx, string(message))
			return []byte{}, login, err
		}
	}
	if mechanism != plainMechanism {
		return scramExchange(scramByName[mechanism], s.credential)
	}
	return func(token []byte) ([]byte, Login, error) {
		fields := strings.SplitN(string(token), "\x00", 4)
		if len(fields) != 3 {
			return nil, Login{}, protocol.Errorf(kerr.SaslAuthenticationFailed, "the PLAIN token does not have three fields; check the client's sasl.mechanism")
		}
		actingAs, user, password := fields[0], fields[1], fields[2]
		if !s.acceptsPlain(user, password) || actingAs != "" && actingAs != user {
			return nil, Login{}, loginFailed(user)
		}
		return nil, Login{Principal: User(user)}, nil
	}
}

// CheckPassword logs a user in by any of the listener's mechanisms, for callers
// that do not speak SASL.
func (s *Listener) CheckPassword(user, password string) (Principal, bool) {
	for _, mechanism := range s.Mechanisms {
		if m, isSCRAM := scramByName[mechanism]; isSCRAM && s.credential(Account{user, m}).accepts(password) ||
			!isSCRAM && s.acceptsPlain(user, password) {
			return User(user), true
		}
	}
	return "", false
}

func (s *Listener) acceptsPlain(user, password string) bool {
	want, known := s.passwords[user]
	// Digests are of one length, so the time taken says nothing of the password's.
	a, b := sha256.Sum256([]byte(want)), sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && known && password != ""
}

func (s *Listener) credential(account Account) *Credential {
	if c := s.stored(account); c != nil {
		return c
	}
	secret, m := s.ownSecret, account.Mechanism
	if s.Secret != nil && s.Secret() != nil {
		secret = s.Secret()
	}
	// A salt that is not stored must look and last like one that is. Those of Kafka's
	// tools are 130 random bits in base 36.
	bits := new(big.Int).SetBytes(m.mac(secret, "salt "+account.User)[:17])
	salt := []byte(bits.Rsh(bits, 6).Text(36))
	first := s.firstUsers[account]
	if first == nil {
		key := m.mac(s.ownSecret, "key "+account.User)
		return &Credential{account, minIterations, salt, key, key}
	}
	c := first.credential.Load()
	if c == nil || !bytes.Equal(c.Salt, salt) {
		c, _ = NewCredential(account, minIterations, salt, salted(m, first.password, salt, minIterations)) // The account was checked.
		first.credential.Store(c)
	}
	return c
}

// Replaced reports whether a stored credential has taken the place of the password
// that the settings give a principal.
func (s *Listener) Replaced(mechanism string, principal Principal) bool {
	account := Account{strings.TrimPrefix(string(principal), "User:"), scramByName[mechanism]}
	first := s.firstUsers[account]
	return first != nil && !s.credential(account).accepts(first.password)
}

func loginFailed(user string) error {
	return protocol.Errorf(kerr.SaslAuthenticationFailed, "the login of %.100q failed; check the user name and password", user)
}

// User returns a user's principal.
func User(name string) Principal { return Principal("User:" + name) }
