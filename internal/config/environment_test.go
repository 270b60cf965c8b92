package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const saslFile = "listeners=SASL_PLAINTEXT://127.0.0.1:19092\nsasl.enabled.mechanisms=SCRAM-SHA-256\n"

// imageVariables returns the environment of our own container image.
func imageVariables(t *testing.T) []string {
	text, err := os.ReadFile("../../packaging/image/environment")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(text))
}

func TestListenersUnderTheImagesVariables(t *testing.T) {
	for _, c := range []struct{ file, variables, want string }{
		{"", "", "PLAINTEXT localhost:9092"},
		{"", "KAFKA_LISTENERS=PLAINTEXT://0.0.0.0:9092", "PLAINTEXT localhost:9092"},
		{saslFile, "", "SASL_PLAINTEXT 127.0.0.1:19092"},
		{"", "KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://127.0.0.1:19092 KAFKA_CFG_SASL_ENABLED_MECHANISMS=PLAIN", "SASL_PLAINTEXT 127.0.0.1:19092"},
	} {
		n, err := loadFile(t, c.file, Sources{Environment: append(imageVariables(t), strings.Fields(c.variables)...)})
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if l := n.Listeners[0]; l.Protocol.String()+" "+l.Advertised.String() != c.want || len(n.Listeners) != 1 {
			t.Errorf("%+v gave %+v", c, n.Listeners)
		}
	}
}

func TestSecurityThatWouldBeDroppedStopsTheNode(t *testing.T) {
	for _, c := range []struct{ file, variables, want string }{
		{"", "KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://127.0.0.1:19092", "set sasl.enabled.mechanisms"},
		{saslFile, "KAFKA_LISTENERS=PLAINTEXT://:9092", "replaces listeners"},
		{"", "KAFKA_LISTENERS=SSL://:1 KAFKA_CFG_LISTENERS=PLAINTEXT://:1", "replaces listeners"},
		{"", "KAFKA_OPTS=-Djava.security.auth.login.config=/etc/jaas.conf", "no listener asks for a login"},
		{"", "KAFKA_SSL_KEY_CREDENTIALS=absent", "KAFKA_SSL_KEY_CREDENTIALS: cannot read"},
		{"", "KAFKA_LISTENER_NAME_MY_CLIENTS_SSL_CLIENT_AUTH=required", "there is none"},
		{"authoriser.class.name=x", "", "write authorizer.class.name"},
		{"listener=SSL://:1", "", "write listeners"},
	} {
		_, err := loadFile(t, c.file, Sources{Environment: strings.Fields(c.variables), SecretsDir: t.TempDir()})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestOtherImagesWaysOfAskingForTLSAndSASL(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "creds"), []byte("secret\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	n, err := Load(Sources{SecretsDir: dir, Environment: []string{
		"KAFKA_SSL_KEYSTORE_FILENAME=k.p12", "KAFKA_SSL_TRUSTSTORE_FILENAME=t.p12",
		"KAFKA_SSL_KEYSTORE_CREDENTIALS=creds", "KAFKA_SSL_TRUSTSTORE_CREDENTIALS=creds", "KAFKA_SSL_KEY_CREDENTIALS=creds",
		"KAFKA_OPTS=-Xmx1G -Djava.security.auth.login.config=/etc/jaas.conf -Da=b", "KAFKA_TLS_SASL_SSL_CLIENT_AUTH=required",
		"KAFKA_CFG_LISTENERS=SASL_SSL://:1", "KAFKA_CFG_LISTENER_NAME_SASL_SSL_SASL_ENABLED_MECHANISMS=SCRAM-SHA-256",
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_SCRAM_SHA_256_SASL_JAAS_CONFIG=module",
	}})
	if err != nil || len(n.Notices) > 0 {
		t.Fatalf("%+v, %v", n, err)
	}
	v := n.Values.ForListener("SASL_SSL", "SCRAM-SHA-256")
	for _, c := range []struct {
		key  Key[string]
		want string
	}{
		{KeystoreLocation, filepath.Join(dir, "k.p12")}, {TruststoreLocation, filepath.Join(dir, "t.p12")},
		{KeystorePassword, "secret"}, {TruststorePassword, "secret"}, {KeyPassword, "secret"},
		{JAASFile, "/etc/jaas.conf"}, {SSLClientAuth, "required"}, {SASLJAASConfig, "module"},
	} {
		if got := c.key.Get(v); got != c.want {
			t.Errorf("%s is %q, want %q", c.key.Name(), got, c.want)
		}
	}
}
