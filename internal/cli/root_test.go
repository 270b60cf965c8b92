package cli

import (
	"bufio"
	"context"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/millracetest"
)

func TestServeSaysWhenReadyAndExitsCleanly(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	out, written := io.Pipe()
	exit := make(chan int)
	go func() {
		code := run(ctx, []string{"serve", "--console", "off", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir()}, nil, written, t.Output())
		_ = written.Close()
		exit <- code
	}()
	line, _ := bufio.NewReader(out).ReadString('\n')
	go io.Copy(io.Discard, out) //nolint:errcheck // It ends when the pipe closes.
	if ready := regexp.MustCompile(`^millrace ready on (127\.0\.0\.1:\d+) \(node 1, `).FindStringSubmatch(line); ready == nil {
		t.Errorf("the first line is %q", line)
	} else {
		terminal{t, ready[1]}.shows("cluster status", "has 1 broker", "1 "+ready[1]+" - RUNNING")
	}
	stop()
	if code := <-exit; code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestCommandsWithoutABroker(t *testing.T) {
	term := terminal{t: t}
	term.shows("version", "millrace", runtime.Version())
	term.shows("config check "+writeFile(t, "num.partitions=4"), `num.partitions "4"`, "are valid")
	term.refuses("config check --set num.partitions=many", "num.partitions", "many")
	term.refuses("config check --set listeners=SSL://127.0.0.1:19092", "TLS needs a key")
	term.refuses("config check --console 0.0.0.0:9080", "without a login")
	term.refuses("config check --data-dir "+filepath.Dir(writeFile(t, "")), "not a Millrace data directory")
	term.refuses("streams descibe", `did you mean "describe"?`)
	term.shows("completion bash", "__start_millrace")

	closed, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, closed.Close())
	term.addr = closed.Addr().String()
	term.refuses("topic list", "cannot talk to a broker at "+term.addr, "millrace serve", "--bootstrap-server")
	term.refuses("streams describe", "APP is missing; write millrace streams describe APP")
	term.refuses("topic list extra", `"extra" is one argument too many`)
	term.refuses("streams topology app --format png", "choose from text, mermaid, dot, svg")
	term.refuses("topic list --colour", "see millrace topic list --help")
}

func TestEveryClientCommandHasExamplesAndTheCommonFlags(t *testing.T) {
	for _, group := range []*cobra.Command{streamsCommand(), topicCommand(), groupCommand(), clusterCommand()} {
		for _, cmd := range group.Commands() {
			line := group.Name() + " " + cmd.Name()
			help := terminal{t: t}.try(t.Context(), "", line+" --help").out
			expectText(t, help, "Examples:", "millrace "+line, "--bootstrap-server", "--json", "--command-config")
		}
	}
}

func TestCompletionOffersTheClustersNames(t *testing.T) {
	term := withBroker(t)
	term.shows("topic create in inventory out")
	term.start("orders", "a", "0: source=in")
	term.start("o$(id)", "b", "0: source=in")
	term.commitAs("other", "in", 0)
	for words, want := range map[string]string{
		"topic consume in": "in inventory", "topic delete in i": "inventory", "streams reset o": "orders",
		"group describe o": "orders other", "streams topology orders --format s": "text mermaid dot svg",
	} {
		parts := slices.Insert(strings.Fields(words), 2, "-b", term.addr)
		out, _, _ := strings.Cut(terminal{t: t}.pipe("", "__complete "+strings.Join(parts, " ")), ":")
		if got := strings.Join(strings.Fields(out), " "); got != want {
			t.Errorf("%q offers %q, want %q", words, got, want)
		}
	}
}

func TestCommandConfigLogsIn(t *testing.T) {
	term := withBroker(t,
		"listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=PLAIN", "super.users=User:admin",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="a" user_admin="a" user_guest="g";`)
	as := func(user, password string) string {
		return " --command-config " + writeFile(t, "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nacks=0\nbootstrap.servers="+term.addr+
			"\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=\""+user+"\" password=\""+password+"\";")
	}
	term.shows("topic create secrets"+as("admin", "a"), "Created secrets")
	term.pipe("hush\n", "topic produce secrets"+as("admin", "a"))
	terminal{t: t}.shows("topic consume secrets --until-end"+as("admin", "a"), "hush")
	term.refuses("topic create more"+as("guest", "g"), "ACL", "no effect here: acks")
	term.refuses("topic list"+as("admin", "wrong"), "refused the login", "sasl.jaas.config")
	term.refuses("topic list", "--command-config")
	term.refuses("topic list --command-config "+writeFile(t, "security.protocol=SASL_PLAINTEXT"), "sasl.jaas.config")
}

func TestClusterStatusShowsAStoppedBroker(t *testing.T) {
	t.Parallel()
	brokers := millracetest.StartCluster(t)
	term := terminal{t, brokers[0].Addr()}
	term.shows("topic create events --partitions 3", "3 partitions of 3 replicas")
	term.shows("cluster status", "has 3 brokers", "0 offline and 0 under-replicated", "leader in epoch", "voter")
	check(t, brokers[2].Close(t.Context()))
	eventually(t, "broker 3 is fenced", func() bool {
		c := decode[inspect.Cluster](term, "cluster status")
		return c.Brokers[2].Fenced && c.UnderReplicated == 3
	})
	term.shows("cluster status", "UNREACHABLE, fenced", "3 under-replicated")
}
