package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

// The stores come from keytool, and the user and the ACLs from Kafka's tools. The
// test itself feeds and reads on a plaintext listener, as a super user.
func TestExampleRunsOverSASLSSLWithTheLeastACLs(t *testing.T) {
	t.Parallel()
	dir, secure := t.TempDir(), harness.FreeAddr(t)
	keystore, certificate := filepath.Join(dir, "broker.p12"), filepath.Join(dir, "broker.pem")
	keytool := func(args ...string) string {
		args = append(args, "-alias", "broker", "-keystore", keystore, "-storepass", "store-secret", "-J-XX:TieredStopAtLevel=1")
		return harness.Output(t, exec.Command(harness.Require(t, "keytool", "a JDK"), args...))
	}
	keytool("-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1")
	if err := os.WriteFile(certificate, []byte(keytool("-exportcert", "-rfc")), 0o600); err != nil {
		t.Fatal(err)
	}

	g := newGlossaryRun(t, harness.Kafka44, map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
		"ssl.keystore.location": keystore, "ssl.keystore.password": "store-secret", "sasl.enabled.mechanisms": "SCRAM-SHA-512",
		"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
	})
	g.cluster.Tool("configs", "--alter", "--entity-type", "users", "--entity-name", "app", "--add-config", "SCRAM-SHA-512=[password=app-secret]")
	for _, grant := range []string{
		"--operation Read --topic definitions --topic lines --group glossary",
		"--operation Write --topic mentions",
		"--operation All --topic glossary- --resource-pattern-type prefixed",
	} {
		g.cluster.Tool("acls", append([]string{"--add", "--allow-principal", "User:app"}, strings.Fields(grant)...)...)
	}
	if listed := g.cluster.Tool("acls", "--list"); strings.Count(listed, "principal=User:app") != 5 {
		t.Errorf("kafka-acls lists:\n%s", listed)
	}
	broker := g.cluster.Node(1)
	broker.Stop()
	broker.Settings["listeners"] += ",SASL_SSL://" + secure
	broker.Start()

	login := map[string]string{
		"bootstrap.servers": secure, "security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512",
		"ssl.truststore.type": "PEM", "ssl.truststore.location": certificate,
		"sasl.jaas.config": `org.apache.kafka.common.security.scram.ScramLoginModule required username="app" password="app-secret";`,
	}
	var settings []string
	for name, value := range login {
		settings = append(settings, name+"="+value)
	}
	g.start("a", settings...)
	g.feed(500)
	g.expectExact()
	// The Java client's own file serves Millrace's commands too.
	listed := harness.Output(t, exec.Command(harness.Binary(t), "streams", "list", "--command-config", harness.WriteProperties(t, login)))
	if !strings.Contains(listed, "glossary") {
		t.Errorf("millrace streams list shows:\n%s", listed)
	}
	if strings.Contains(broker.Stderr(), "-secret") {
		t.Error("a password is in the broker's log")
	}
}
