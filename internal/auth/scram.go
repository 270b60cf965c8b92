package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/xdg-go/scram"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// SCRAM is a SCRAM mechanism, numbered as in the credential APIs.
type SCRAM int8

// The SCRAM mechanisms.
const (
	SHA256 SCRAM = 1
	SHA512 SCRAM = 2
)

var scramByName = map[string]SCRAM{"SCRAM-SHA-256": SHA256, "SCRAM-SHA-512": SHA512}

// Kafka's bounds on a credential's cost.
const (
	minIterations = 4096
	maxIterations = 16384
)

func (m SCRAM) hash() scram.HashGeneratorFcn {
	if m == SHA512 {
		return scram.SHA512
	}
	return scram.SHA256
}

func (m SCRAM) mac(key []byte, text string) []byte {
	h := hmac.New(m.hash(), key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// Account is one user's login by one mechanism. The keys are a stored format.
type Account struct {
	User      string `cbor:"1,keyasint"`
	Mechanism SCRAM  `cbor:"2,keyasint"`
}

// Check returns the error of the credential APIs for an account that cannot exist.
func (a Account) Check() error {
	if a.User == "" || len(a.User) > maxFieldBytes {
		return protocol.Errorf(kerr.UnacceptableCredential, "a user name must have from 1 to %d bytes", maxFieldBytes)
	}
	if a.Mechanism != SHA256 && a.Mechanism != SHA512 {
		return protocol.Errorf(kerr.UnsupportedSaslMechanism, "SCRAM mechanism %d is unknown; use SCRAM-SHA-256 or SCRAM-SHA-512", a.Mechanism)
	}
	return nil
}

// Credential checks a password without revealing it. The keys are a stored format.
type Credential struct {
	Account    `cbor:"1,keyasint"`
	Iterations int32  `cbor:"2,keyasint"`
	Salt       []byte `cbor:"3,keyasint"`
	StoredKey  []byte `cbor:"4,keyasint"`
	ServerKey  []byte `cbor:"5,keyasint"`
}

// NewCredential derives a credential from a password that the client has salted.
func NewCredential(account Account, iterations int32, salt, saltedPassword []byte) (*Credential, error) {
	if err := account.Check(); err != nil {
		return nil, err
	}
	if iterations < minIterations || iterations > maxIterations {
		return nil, protocol.Errorf(kerr.UnacceptableCredential, "%d iterations are not allowed; use from %d to %d", iterations, minIterations, maxIterations)
	}
	if len(salt) == 0 || len(salt) > maxFieldBytes {
		return nil, protocol.Errorf(kerr.UnacceptableCredential, "a salt must have from 1 to %d bytes", maxFieldBytes)
	}
	m := account.Mechanism
	stored := m.hash()()
	stored.Write(m.mac(saltedPassword, "Client Key"))
	return &Credential{account, iterations, salt, stored.Sum(nil), m.mac(saltedPassword, "Server Key")}, nil
}

func salted(m SCRAM, password string, salt []byte, iterations int32) []byte {
	// It fails only for a key longer than a hash could ever give.
	key, _ := pbkdf2.Key(m.hash(), password, salt, int(iterations), m.hash()().Size())
	return key
}

// accepts checks a password that was sent as it is.
func (c *Credential) accepts(password string) bool {
	return hmac.Equal(c.ServerKey, c.Mechanism.mac(salted(c.Mechanism, password, c.Salt, c.Iterations), "Server Key"))
}

// scramExchange runs the server's side. Lookup never returns nil: for an unknown
// user it makes up a credential, so that the answers do not tell who exists.
func scramExchange(m SCRAM, lookup func(Account) *Credential) Exchange {
	server, _ := m.hash().NewServer(func(user string) (scram.StoredCredentials, error) { // Never fails.
		c := lookup(Account{user, m})
		return scram.StoredCredentials{
			KeyFactors: scram.KeyFactors{Salt: string(c.Salt), Iters: int(c.Iterations)}, StoredKey: c.StoredKey, ServerKey: c.ServerKey,
		}, nil
	})
	conversation := server.NewConversation()
	return func(token []byte) ([]byte, Login, error) {
		reply, err := conversation.Step(string(token))
		user, actingAs := conversation.Username(), conversation.AuthzID()
		switch {
		case err != nil || actingAs != "" && actingAs != user:
			return nil, Login{}, loginFailed(user)
		case conversation.Valid():
			return []byte(reply), Login{Principal: User(user)}, nil
		}
		return []byte(reply), Login{}, nil
	}
}
