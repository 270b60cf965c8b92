//go:build linux

package shipped

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"go.yaml.in/yaml/v3"

	"github.com/millrace-io/millrace/interop/harness"
)

const domain = "millrace-nodes.default.svc.cluster.local"

func chart(t *testing.T) string { return filepath.Join(*dist, "millrace-"+version(t)+".tgz") }

// manifest has those fields of the chart's resources that a kubelet would act on.
type manifest struct {
	Kind string
	Data map[string]string
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Containers []podContainer
				Volumes    []struct {
					Name   string
					Secret struct {
						Name string `yaml:"secretName"`
					}
				}
			}
		}
	}
}

type podContainer struct {
	Image string
	Args  []string
	Env   []struct {
		Name string
		From struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Readiness struct {
		Get struct{ Path string } `yaml:"httpGet"`
	} `yaml:"readinessProbe"`
	Lifecycle struct {
		PreStop struct{ Exec struct{ Command []string } } `yaml:"preStop"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

type deployment struct {
	*network
	spec podContainer
	pods []*container
}

// install runs the pods that the chart renders, each in a zone of its own.
func install(t *testing.T, values string, secrets map[string]map[string]string) *deployment {
	flags := []string{chart(t), "--kube-version", "1.35.0", "--values", write(t, filepath.Join(t.TempDir(), "values.yaml"), values)}
	run(t, "helm", append([]string{"lint", "--strict"}, flags...)...)
	rendered := map[string]manifest{}
	for decoder := yaml.NewDecoder(strings.NewReader(run(t, "helm", append([]string{"template", "millrace"}, flags...)...))); ; {
		var m manifest
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			break
		} else {
			noError(t, err)
		}
		rendered[m.Kind] = m
	}
	set := rendered["StatefulSet"].Spec
	var hosts []string
	for i := range set.Replicas {
		hosts = append(hosts, fmt.Sprintf("millrace-%d.%s", i, domain))
	}
	d := &deployment{network: newNetwork(t, hosts...), spec: set.Template.Spec.Containers[0]}
	expectText(t, d.spec.Image, "millrace:"+version(t))
	volumes := map[string]map[string]string{"settings": rendered["ConfigMap"].Data}
	for _, volume := range set.Template.Spec.Volumes {
		if name := volume.Secret.Name; name != "" {
			volumes[volume.Name] = secrets[name]
		}
	}
	for i, host := range hosts {
		c := d.create(host, "")
		c.Cmd, c.readOnly = slices.Clone(d.spec.Args), true
		fields := map[string]string{"metadata.name": fmt.Sprint("millrace-", i), "metadata.labels['topology.kubernetes.io/zone']": fmt.Sprint("zone-", i)}
		for _, e := range d.spec.Env {
			value := fields[e.From.Field.Path]
			c.Env = append(c.Env, e.Name+"="+value)
			for j := range c.Cmd {
				c.Cmd[j] = strings.ReplaceAll(c.Cmd[j], "$("+e.Name+")", value)
			}
		}
		for _, m := range d.spec.Mounts {
			if files := volumes[m.Name]; files != nil {
				c.mount(m.Path, files)
			}
		}
		c.start()
		d.pods = append(d.pods, c)
	}
	for _, c := range d.pods {
		d.awaitReady(c)
	}
	return d
}

func (d *deployment) awaitReady(c *container) {
	d.t.Helper()
	harness.Eventually(d.t, func() error {
		_, err := d.get("http://" + c.host + ":9081" + d.spec.Readiness.Get.Path)
		return err
	})
}

// rollUnderLoad restarts the pods as a StatefulSet does, going by nothing but their probes,
// and then reads back every record that was acknowledged.
func (d *deployment) rollUnderLoad(seed string, options ...kgo.Opt) {
	t := d.t
	producer := d.client(seed, options...)
	_, err := kadm.NewClient(producer).CreateTopic(patiently(t), 6, -1, nil, "orders")
	noError(t, err)
	const most = 2_000_000
	var acknowledged atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for next := 0; ctx.Err() == nil && next < most; {
			var records []*kgo.Record
			for range 50 {
				records, next = append(records, kgo.KeyStringRecord(strconv.Itoa(next), strings.Repeat("x", 200))), next+1
			}
			limit, cancel := context.WithTimeout(context.Background(), time.Minute)
			err := producer.ProduceSync(limit, records...).FirstErr()
			if cancel(); err != nil {
				t.Errorf("a write failed: %v", err)
				return
			}
			acknowledged.Store(int64(next))
		}
	})
	awaitWrites := func() {
		from := acknowledged.Load()
		harness.Eventually(t, func() error {
			if acknowledged.Load() < from+2000 {
				return errors.New("writes have stalled")
			}
			return nil
		})
	}
	for _, c := range slices.Backward(d.pods) {
		awaitWrites()
		noError(t, c.exec(d.spec.Lifecycle.PreStop.Exec.Command...))
		c.stop()
		awaitWrites() // With min.insync.replicas=2, only if the last pod had caught up.
		c.start()
		d.awaitReady(c)
	}
	stop()
	load.Wait()

	consumer, seen, reading := d.client(seed, append(options, kgo.ConsumeTopics("orders"))...), map[string]bool{}, patiently(t)
	for int64(len(seen)) < acknowledged.Load() {
		fetches := consumer.PollFetches(reading)
		noError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if seen[string(r.Key)] {
				t.Fatalf("record %s is there twice", r.Key)
			}
			seen[string(r.Key)] = true
		}
	}
	t.Logf("%d records were written through the restarts, and read", len(seen))
}

func TestTheChartOnItsDefaults(t *testing.T) {
	d := install(t, "", nil)
	d.rollUnderLoad(d.hosts[0] + ":9092")
	metrics, err := d.get("http://" + d.hosts[0] + ":9081/metrics")
	noError(t, err)
	expectText(t, metrics, "millrace_ready 1")
	for _, page := range []string{":9080/", ":9081/", ":9081/api/v1/topics"} {
		if _, err := d.get("http://" + d.hosts[0] + page); err == nil {
			t.Errorf("%s faces the network", page)
		}
	}
}

func TestTheChartWithOneNode(t *testing.T) {
	d := install(t, "{nodes: 1, settings: {log.retention.ms: 604800000}}", nil)
	d.produce(d.hosts[0] + ":9092")
	noError(t, d.pods[0].exec(d.spec.Lifecycle.PreStop.Exec.Command...))
	d.consume(d.hosts[0] + ":9092")
}

func newSecrets(t *testing.T) map[string]map[string]string {
	key, cert := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "cert")
	run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=node",
		"-addext", "subjectAltName=DNS:*."+domain+",DNS:*.example.test", "-keyout", key, "-out", cert)
	const module, login = "KafkaServer { org.apache.kafka.common.security.", ` required username="admin" password="secret"`
	return map[string]map[string]string{
		"tls":   {"tls.key": read(t, key), "tls.crt": read(t, cert), "ca.crt": read(t, cert)},
		"scram": {"jaas.conf": module + "scram.ScramLoginModule" + login + "; };"},
		"plain": {"jaas.conf": module + "plain.PlainLoginModule" + login + ` user_admin="secret"; };`},
	}
}

func TestTheChartWithOneKindOfSecret(t *testing.T) {
	for name, values := range map[string]string{
		"TLS":  `{tls: {secretName: tls, clientAuth: required}, superUsers: ["User:CN=node"]}`,
		"SASL": `{sasl: {secretName: plain, mechanism: PLAIN}}`,
	} {
		t.Run(name, func(t *testing.T) {
			d := install(t, values, newSecrets(t))
			if _, err := kadm.NewClient(d.client(d.hosts[0]+":9092", kgo.RequestRetries(0))).BrokerMetadata(patiently(t)); err == nil {
				t.Error("a client with no credentials was served")
			}
		})
	}
}

func TestTheChartWithSecretsZonesAndOutsideClients(t *testing.T) {
	secrets := newSecrets(t)
	d := install(t, `{racksFromZones: true, tls: {secretName: tls}, sasl: {secretName: scram}, superUsers: ["User:admin"],
		external: {addresses: ["a.example.test:443", "b.example.test:443", "c.example.test:443"]}}`, secrets)
	for i, name := range []string{"a", "b", "c"} {
		d.published[name+".example.test:443"] = d.hosts[i] + ":9094"
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(secrets["tls"]["ca.crt"]))
	overTLS := kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := d.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address)
		return tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: host}), nil
	})
	as := func(password string) kgo.Opt {
		return kgo.SASL(scram.Auth{User: "admin", Pass: password}.AsSha512Mechanism())
	}
	d.rollUnderLoad("a.example.test:443", overTLS, as("secret"))

	cluster, err := kadm.NewClient(d.client(d.hosts[0]+":9092", overTLS, as("secret"))).BrokerMetadata(patiently(t))
	noError(t, err)
	for id, b := range cluster.Brokers {
		if b.Rack == nil || *b.Rack != fmt.Sprint("zone-", id) || b.Host != d.hosts[id] {
			t.Errorf("a client inside sees %+v", b)
		}
	}
	if d.client("a.example.test:443", overTLS, as("wrong")).Ping(patiently(t)) == nil {
		t.Error("a wrong password was taken")
	}
}

func TestTheChartRefusesWhatWouldBeIgnoredOrOpen(t *testing.T) {
	for set, want := range map[string]string{
		"nodes=2": "nodes", "tls.secretname=x": "secretname", "racksFromZones=true": "Kubernetes 1.35",
		"external.addresses={a:1,b:1,c:1}": "need TLS and a login", "external.addresses={a:1}": "one for each",
		"tls.clientAuth=required": "needs TLS", "superUsers={User:a}": "nobody can log in", "settings.listeners=x": "sets listeners itself",
	} {
		helm := harness.Run(t, exec.Command(harness.Require(t, "helm", "Helm"), "template", chart(t), "--kube-version", "1.34.0", "--set", set))
		if helm.Wait() == 0 {
			t.Errorf("%s was taken", set)
		}
		expectText(t, helm.Stderr(), want)
	}
}
