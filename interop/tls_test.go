package interop

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/interop/harness"
)

type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

func randomSubject(random *rand.Rand) []attributeSET {
	types := []asn1.ObjectIdentifier{{1, 2, 840, 113549, 1, 9, 1}, {0, 9, 2342, 19200300, 100, 1, 25}, {0, 9, 2342, 19200300, 100, 1, 1}, {1, 3, 6, 1, 4, 1, 9}}
	for _, last := range []int{3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 42, 46} {
		types = append(types, asn1.ObjectIdentifier{2, 5, 4, last})
	}
	const ascii = "abZ09 .@,=+<>#;\"\\/\r\n\t\x00"
	kinds := []struct {
		tag     int
		letters string
	}{
		{asn1.TagUTF8String, ascii + "é中😀"}, {asn1.TagPrintableString, "abZ09 .,=+/"}, {asn1.TagIA5String, ascii},
		{asn1.TagT61String, ascii}, {asn1.TagNumericString, "09 "},
	}
	subject := make([]attributeSET, 1+random.IntN(4))
	for i := range subject {
		subject[i] = make(attributeSET, 1+random.IntN(5)/3)
		for j := range subject[i] {
			kind := kinds[random.IntN(len(kinds))]
			letters, text := []rune(kind.letters), make([]rune, random.IntN(6))
			for k := range text {
				text[k] = letters[random.IntN(len(letters))]
			}
			subject[i][j].Type, subject[i][j].Value = types[random.IntN(len(types))], asn1.RawValue{Tag: kind.tag, Bytes: []byte(string(text))}
		}
	}
	return subject
}

func TestPrincipalsAreSpeltAsAJVMSpellsThem(t *testing.T) {
	t.Parallel()
	id := authtest.NewAuthority(t)
	settings := map[string]string{"ssl.keystore.key": id.KeyPEM(), "ssl.keystore.certificate.chain": id.CertificatePEM()}
	listener, err := auth.NewListener(config.Listener{Protocol: config.SSL}, (*config.Values)(nil).With(config.Static, settings), nil)
	if err != nil {
		t.Fatal(err)
	}
	var input strings.Builder
	var ours []auth.Principal
	for random := rand.New(rand.NewPCG(1, 2)); len(ours) < 5000; {
		der, err := asn1.Marshal(randomSubject(random))
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&input, "%x\n", der)
		ours = append(ours, listener.Principal(&x509.Certificate{RawSubject: der}))
	}
	cmd := harness.Java(t, harness.Kafka44, "interop/java/Subjects.java").Command("Subjects")
	cmd.Stdin = strings.NewReader(input.String())
	lines := strings.Fields(harness.Output(t, cmd))
	if len(lines) != len(ours) {
		t.Fatalf("the JVM spelt %d of %d subjects", len(lines), len(ours))
	}
	for i, line := range lines {
		if name, _ := hex.DecodeString(line); ours[i] != auth.User(string(name)) {
			t.Fatalf("we spell %q, and Java %q", ours[i], name)
		}
	}
}

// The certificate has only a common name, and Java's tool and ours both check it.
func TestKeysFromOpenSSLServeAJavaClientWithAES256Only(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	openssl := func(args string) string {
		cmd := exec.Command(harness.Require(t, "openssl", "OpenSSL 3"), strings.Fields(args)...)
		cmd.Dir = dir
		return harness.Output(t, cmd)
	}
	openssl("req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 2 -subj /CN=localhost")
	secure := strings.Replace(harness.FreeAddr(t), "127.0.0.1", "localhost", 1)
	settings := map[string]string{
		"listeners": "SSL://" + secure, "ssl.cipher.suites": "TLS_AES_256_GCM_SHA384", "ssl.key.password": "sécret",
		"ssl.keystore.certificate.chain": openssl("x509 -in cert.pem"),
	}
	command := func(args ...string) *exec.Cmd {
		for name, value := range settings {
			args = append(args, "--set", name+"="+value)
		}
		return exec.Command(harness.Binary(t), append(args, "--data-dir", filepath.Join(dir, "data"))...)
	}
	for _, scheme := range []string{"-v2 aes-256-cbc", "-v2 des3", "-v1 PBE-MD5-DES", "-v1 PBE-SHA1-DES", "-v1 PBE-SHA1-2DES", "-v1 PBE-SHA1-3DES"} {
		encrypt := "pkcs8 -topk8 -provider legacy -provider default -in key.pem " + scheme + " -passout pass:"
		settings["ssl.keystore.key"] = openssl(encrypt + "other")
		if p := harness.Run(t, command("config", "check")); p.Wait() != 1 || !strings.Contains(p.Stderr(), "ssl.key.password") {
			t.Errorf("%s with a wrong password: %s", scheme, p.Stderr())
		}
		settings["ssl.keystore.key"] = openssl(encrypt + "sécret")
		harness.Output(t, command("config", "check"))
	}
	harness.StartProcess(t, "millrace", command("serve", "--console", "off")).WaitOutput("millrace ready")
	client := harness.WriteProperties(t, map[string]string{
		"security.protocol": "SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": filepath.Join(dir, "cert.pem"),
	})
	harness.Output(t, harness.Tool(t, "topics", "--bootstrap-server", secure, "--command-config", client, "--create", "--topic", "orders"))
	listed := harness.Output(t, exec.Command(harness.Binary(t), "topic", "list", "--bootstrap-server", secure, "--command-config", client))
	if !strings.Contains(listed, "orders") {
		t.Errorf("millrace topic list shows:\n%s", listed)
	}
}
