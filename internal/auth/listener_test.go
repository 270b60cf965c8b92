package auth

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
)

func noneStored(Account) *Credential { return nil }

func credentialOf(account Account, password string) (*Credential, error) {
	salt := []byte("salt")
	return NewCredential(account, minIterations, salt, salted(account.Mechanism, password, salt, minIterations))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func tempFile[T string | []byte](t *testing.T, content T) string {
	path := filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// handshake returns who the server takes the client for.
func handshake(t *testing.T, server, client []string) (Principal, error) {
	l, err := NewListener(config.Listener{Name: "OUT", Protocol: config.SSL}, values(server...), noneStored)
	if err != nil {
		return "", err
	}
	settings := must(newClient("", config.SSL, "", values(client...))).TLSFor("broker")
	host := memnet.New().Host("broker")
	socket := must(host.Listen(":1"))
	near, far := tls.Client(must(host.Dial(t.Context(), "broker:1")), settings), tls.Server(must(socket.Accept()), l.TLS)
	clientErr := make(chan error)
	go func() { clientErr <- near.Handshake() }()
	if err := errors.Join(far.Handshake(), <-clientErr); err != nil {
		return "", err
	}
	return l.Principal(append(far.ConnectionState().PeerCertificates, nil)[0]), nil
}

func TestEveryKindOfStoreGivesMutualTLS(t *testing.T) {
	root := authtest.NewAuthority(t)
	broker, app := root.Issue("broker", "broker"), root.Issue("app")
	trust := "ssl.truststore.certificates=" + root.CertificatePEM()
	client := []string{trust, "ssl.keystore.key=" + app.KeyPEM(), "ssl.keystore.certificate.chain=" + app.CertificatePEM()}
	encrypted := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(broker.Key, []byte("k"), nil))})
	both := tempFile(t, must(pkcs12.Modern.Encode(broker.Key, broker.Certificate, []*x509.Certificate{root.Certificate}, "p")))
	for name, server := range map[string][]string{
		"PEM files":     {"ssl.keystore.location=" + tempFile(t, broker.KeyPEM()+broker.CertificatePEM()), "ssl.truststore.location=" + tempFile(t, root.CertificatePEM())},
		"PEM, one line": {trust, "ssl.keystore.key=" + strings.ReplaceAll(broker.KeyPEM(), "\n", " "), "ssl.keystore.certificate.chain=" + broker.CertificatePEM()},
		"PEM encrypted": {trust, "ssl.keystore.location=" + tempFile(t, broker.CertificatePEM()+string(encrypted)), "ssl.key.password=k"},
		"PKCS#12": {
			"listener.name.out.ssl.keystore.location=" + both, "ssl.keystore.location=/absent", "ssl.keystore.password=p", "ssl.truststore.password=t",
			"ssl.truststore.location=" + tempFile(t, must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root.Certificate}, "t"))),
		},
		"PEM, the CA first": {trust, "ssl.keystore.location=" + tempFile(t, root.CertificatePEM()+broker.CertificatePEM()+broker.KeyPEM())},
		"PKCS#12, the CA first": {trust, "ssl.keystore.password=p", "ssl.keystore.location=" +
			tempFile(t, must(pkcs12.Modern.Encode(broker.Key, root.Certificate, []*x509.Certificate{broker.Certificate}, "p")))},
		"one store for both": {"ssl.keystore.location=" + both, "ssl.keystore.password=p", "ssl.truststore.location=" + both, "ssl.truststore.password=p"},
	} {
		if got, err := handshake(t, append(server, "ssl.client.auth=required"), client); got != "User:CN=app,O=Millrace" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestTLSRefuses(t *testing.T) {
	root, other := authtest.NewAuthority(t), authtest.NewAuthority(t)
	trust := "ssl.truststore.certificates=" + root.CertificatePEM()
	as := func(id *authtest.Identity, more ...string) []string {
		return slices.Concat([]string{trust, "ssl.keystore.key=" + id.KeyPEM(), "ssl.keystore.certificate.chain=" + id.CertificatePEM()}, more)
	}
	broker, anyName := root.Issue("broker", "broker"), "ssl.endpoint.identification.algorithm="
	for _, c := range []struct {
		server, client []string
		want           string // Empty if it works.
	}{
		{as(broker, "ssl.client.auth=REQUIRED"), []string{trust}, "didn't provide a certificate"},
		{as(broker, "ssl.client.auth=requested"), as(other.Issue("app")), "unknown authority"},
		{as(root.Issue("broker", "elsewhere")), []string{trust}, "not broker"},
		{as(root.Issue("broker", "elsewhere")), []string{trust, anyName}, ""},
		{as(other.Issue("broker", "broker")), []string{trust, anyName}, "unknown authority"},
		{as(broker, "ssl.enabled.protocols=TLSv1.3"), []string{trust, "ssl.enabled.protocols=TLSv1.2"}, "version"},
		{as(broker, "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"), []string{trust}, ""},
		{as(broker, "ssl.cipher.suites=TLS_AES_256_GCM_SHA384"), []string{trust}, ""},
		{as(broker, "ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"), []string{trust, "ssl.cipher.suites=TLS_AES_256_GCM_SHA384"}, ""},
		{as(root.Issue("broker")), []string{trust}, ""},
		{as(root.Issue("elsewhere")), []string{trust}, "not broker"},
		{as(other.Issue("broker")), []string{trust}, "unknown authority"},
		{as(broker, "ssl.keystore.key="+root.KeyPEM()), nil, "none of its certificates"},
		{as(broker, "ssl.enabled.protocols=TLSv1"), nil, "nothing safe"},
		{as(broker, "ssl.principal.mapping.rules=RULE:(/x/"), nil, "RE2"},
		{as(broker, "ssl.client.auth=required", "ssl.principal.mapping.rules=RULE:CN=(app),.*/$1/"), as(root.Issue("app")), ""},
		{as(broker, "ssl.client.auth=required", "ssl.principal.mapping.rules=RULE:CN=(app),.*/$1/"), as(root.Issue("other")), "no rule fits"},
		{nil, nil, "set ssl.keystore.location"},
		{[]string{"ssl.keystore.location=" + tempFile(t, "\xfe\xed\xfe\xed")}, nil, "keytool -importkeystore"},
		{[]string{"ssl.keystore.location=" + tempFile(t, must(pkcs12.Modern.Encode(broker.Key, broker.Certificate, nil, "p")))}, nil, "ssl.keystore.password"},
	} {
		if _, err := handshake(t, c.server, c.client); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestSubjectsBecomeUsers(t *testing.T) {
	rules := must(parseMappingRules(`RULE:^CN=(.*?),OU=Apps.*$/$1_app/, RULE:CN=([^,]*),DC=(.*)/$1\/$2/L,RULE:O=.*/x/U`))
	for subject, want := range map[string]Principal{
		"CN=Billing,OU=Apps,O=X": "User:Billing_app", "CN=Ann,DC=Example": "User:ann/example", "O=Y": "User:X", "C=NO,O=Y": "",
	} {
		if got := mapSubject(rules, subject); got != want {
			t.Errorf("%q maps to %q, want %q", subject, got, want)
		}
	}
	raw := must(asn1.Marshal(pkix.RDNSequence{
		{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: "a,b"}},
		{{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, Value: "example"}},
	}))
	if got := subjectOf(&x509.Certificate{RawSubject: raw}); got != `DC=example,CN=a\,b` {
		t.Errorf("the subject is spelt %q", got)
	}
}

func saslListener(stored func(Account) *Credential) *Listener {
	return must(NewListener(config.Listener{Name: "IN", Protocol: config.SASLPlaintext}, values(
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		`listener.name.in.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="a b";`,
		`listener.name.in.scram-sha-512.sasl.jaas.config=x.ScramLoginModule required username="first" password="1";`,
	), stored))
}

func logIn(t *testing.T, l *Listener, mechanism, user, password string) (Principal, error) {
	client := must(NewClient(map[string]string{
		"security.protocol": "sasl_plaintext", "sasl.mechanism": mechanism,
		"sasl.jaas.config": `x.PlainLoginModule required username="` + user + `" password="` + password + `";`,
	}))
	session, token, _ := client.SASL.Authenticate(t.Context(), "")
	for exchange := l.Begin(t.Context(), mechanism); ; {
		reply, login, err := exchange(token)
		if err != nil {
			return "", err
		}
		if _, token, err = session.Challenge(reply); err != nil || login.Principal != "" {
			return login.Principal, err
		}
	}
}

func TestLogins(t *testing.T) {
	credentials := map[Account]*Credential{{"b,=n", SHA256}: must(credentialOf(Account{"b,=n", SHA256}, "b"))}
	l := saslListener(func(a Account) *Credential { return credentials[a] })
	check := func(mechanism, user, password string, good bool) {
		t.Helper()
		got, err := logIn(t, l, mechanism, user, password)
		if good && got != User(user) || !good && (got != "" || !errors.Is(err, kerr.SaslAuthenticationFailed)) {
			t.Errorf("%s as %s with %q: %q, %v", mechanism, user, password, got, err)
		}
		if _, accepted := l.CheckPassword(user, password); accepted != good {
			t.Errorf("the password %q of %s is accepted: %v", password, user, accepted)
		}
	}
	check("PLAIN", "ann", "a b", true)
	check("PLAIN", "ann", "a", false)
	check("PLAIN", "nobody", "a b", false)
	check("SCRAM-SHA-256", "b,=n", "b", true)
	check("SCRAM-SHA-256", "b,=n", "c", false)
	check("SCRAM-SHA-256", "nobody", "b", false)
	check("SCRAM-SHA-512", "first", "1", true)
	credentials[Account{"first", SHA512}] = must(credentialOf(Account{"first", SHA512}, "2"))
	check("SCRAM-SHA-512", "first", "1", false)
	check("SCRAM-SHA-512", "first", "2", true)
	for _, token := range []string{"root\x00ann\x00a b", "\x00nobody\x00", "ann"} {
		if _, login, err := l.Begin(t.Context(), "PLAIN")([]byte(token)); login.Principal != "" || err == nil {
			t.Errorf("the token %q logs in as %q", token, login.Principal)
		}
	}
}

func TestJAAS(t *testing.T) {
	module, options, err := parseJAAS("a.B REQUIRED /* c */ x = \"1;\\\"\" // d\n y='=' z=bare ;")
	if diff := cmp.Diff(map[string]string{"x": `1;"`, "y": "=", "z": "bare"}, options); module != "a.B" || err != nil || diff != "" {
		t.Errorf("%q, %v, %s", module, err, diff)
	}
	for _, bad := range []string{"", `a.B required x="secret"`, `a.B x="secret";`, `a.B required x="secret;`, `a.B required x;`, "a.B required; c.D required;"} {
		if _, _, err := parseJAAS(bad); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

func TestAJAASFileGivesEachListenerItsUsers(t *testing.T) {
	settings := func(text string) *config.Values {
		return values("sasl.enabled.mechanisms=SCRAM-SHA-256,PLAIN", "java.security.auth.login.config="+tempFile(t, text))
	}
	v := settings("\ufeff// Logins.\r\nKafkaServer{\r\n x.ScramLoginModule required username=\"node\" password=\"n\";\r\n" +
		`x.PlainLoginModule required user_ann="a};"; }; out.KafkaServer { x.PlainLoginModule required user_bob=b; }; Client { };`)
	for _, c := range []struct {
		listener, user, password string
		want                     bool
	}{{"IN", "ann", "a};", true}, {"IN", "node", "n", true}, {"IN", "bob", "b", false}, {"OUT", "bob", "b", true}, {"OUT", "ann", "a};", false}} {
		l := must(NewListener(config.Listener{Name: c.listener, Protocol: config.SASLPlaintext}, v, noneStored))
		if _, got := l.CheckPassword(c.user, c.password); got != c.want {
			t.Errorf("%+v: accepted is %t", c, got)
		}
	}
	if client, err := NewNodeClient("IN", config.SASLPlaintext, "", v); err != nil || client.SASL.Name() != "SCRAM-SHA-256" {
		t.Errorf("the node's own login: %+v, %v", client, err)
	}
	for text, want := range map[string]string{`KafkaServer { a.B required x="secret" };`: "not a JAAS file", "Client { };": "no KafkaServer"} {
		_, err := NewListener(config.Listener{Name: "IN", Protocol: config.SASLPlaintext}, settings(text), noneStored)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzSettingParsers(f *testing.F) {
	f.Add(`KafkaServer { a.B required x="1"; };`)
	f.Add(`a.B required x="1";`)
	f.Add(`RULE:CN=(.*)/$1/L,DEFAULT`)
	f.Add("-----BEGIN KEY----- AAAA -----END KEY-----")
	f.Fuzz(func(t *testing.T, text string) {
		if _, options, err := parseJAAS(text); err == nil && len(options) > strings.Count(text, "=") {
			t.Errorf("%q has the options %q", text, options)
		}
		if sections, _ := parseJAASFile(text); len(sections) > strings.Count(text, "{") {
			t.Errorf("%q has the sections %q", text, sections)
		}
		if rules, err := parseMappingRules(text); err == nil {
			if p := mapSubject(rules, "CN=a,O=b"); p != "" && !strings.HasPrefix(string(p), "User:") {
				t.Errorf("%q maps to %q", text, p)
			}
		}
		if blocks, _ := pemBlocks([]byte(text)); len(blocks) > 0 && !isPEM([]byte(text)) {
			t.Errorf("found PEM in %q", text)
		}
	})
}

func FuzzLogin(f *testing.F) {
	l := saslListener(noneStored)
	f.Add([]byte("n,,n=first,r=abc"), []byte("c=biws,r=abc,p=AAAA"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		for _, mechanism := range l.Mechanisms {
			exchange := l.Begin(t.Context(), mechanism)
			for _, token := range [][]byte{first, second} {
				if _, login, _ := exchange(token); login.Principal != "" && !strings.HasSuffix(string(token), "\x00ann\x00a b") {
					t.Errorf("%q logs in as %q", token, login.Principal)
				}
			}
		}
	})
}
