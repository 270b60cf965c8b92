package sandbox_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/cli"
)

// TestMain lets this binary stand in for the command.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && (os.Args[1] == "sandbox" || os.Args[1] == "serve") {
		os.Exit(cli.Main())
	}
	os.Exit(m.Run())
}

type box struct {
	t       *testing.T
	cmd     *exec.Cmd
	parent  string
	in      io.WriteCloser
	replies *bufio.Scanner
	first   string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, flags ...string) *box {
	b := &box{t: t, parent: t.TempDir()}
	b.cmd = exec.Command(os.Args[0], append([]string{"sandbox", "--parent", b.parent}, flags...)...)
	b.cmd.Env = []string{"KAFKA_NUM_PARTITIONS=meant for another broker"}
	b.cmd.Stderr = t.Output()
	var err error
	b.in, err = b.cmd.StdinPipe()
	check(t, err)
	out, err := b.cmd.StdoutPipe()
	check(t, err)
	check(t, b.cmd.Start())
	t.Cleanup(b.end)
	b.replies = bufio.NewScanner(out)
	b.replies.Scan()
	b.first = b.replies.Text()
	return b
}

func (b *box) end() {
	_ = b.in.Close()
	_ = b.cmd.Wait()
}

func (b *box) ask(command string) string {
	fmt.Fprintln(b.in, command)
	b.replies.Scan()
	return b.replies.Text()
}

func (b *box) expect(command, want string) {
	b.t.Helper()
	if got := b.ask(command); got != want {
		b.t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

func (b *box) addresses() []string {
	return strings.Split(strings.Split(b.first, "\t")[1], ",")
}

func (b *box) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.addresses()...), kgo.DefaultProduceTopic("in"), kgo.AllowAutoTopicCreation())...)
	check(b.t, err)
	b.t.Cleanup(client.Close)
	return client
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func TestNodesComeBackOnTheirPortsAndAllGoesWithThePipe(t *testing.T) {
	b := start(t, "--nodes=3", "--set=1:node.id=0")
	if m, err := kadm.NewClient(b.client()).BrokerMetadata(t.Context()); err != nil || m.Brokers[0].NodeID != 0 {
		t.Errorf("the brokers are %v, %v", m.Brokers, err)
	}
	check(t, b.client().ProduceSync(t.Context(), kgo.StringRecord("kept")).FirstErr())
	b.expect("start 1", "error\tnode 1 is running; kill or stop it first")
	b.expect("kill 4", "error\tthere is no node 4; the ids are 1 to 3")
	b.expect("stop 1", "ok")
	b.expect("kill 2", "ok")
	b.expect("kill 3", "ok")
	for i, address := range b.addresses() {
		if listens(address) {
			t.Errorf("node %d still listens", i+1)
		}
	}
	for _, id := range []string{"1", "2", "3"} {
		b.expect("start "+id, "ok")
	}
	if records := b.client(kgo.ConsumeTopics("in")).PollRecords(t.Context(), 1).Records(); len(records) != 1 || string(records[0].Value) != "kept" {
		t.Errorf("read %v", records)
	}
	b.expect("kill 3", "ok")
	b.end()
	if left, _ := os.ReadDir(b.parent); len(left) > 0 || listens(b.addresses()[0]) {
		t.Errorf("a node still listens, or %v is left", left)
	}
}

func TestNodesEndWithAKilledSandbox(t *testing.T) {
	b := start(t)
	check(t, b.cmd.Process.Kill())
	eventually(t, "the node ended", func() bool { return !listens(b.addresses()[0]) })
}

func TestAFailedStartGivesItsCauseAndLeavesNothing(t *testing.T) {
	for flags, want := range map[string]string{
		"--nodes=3 --set=2:num.partitions=many": `node 2 did not start (exit status 1): millrace: num.partitions`,
		"--set=0:log.dirs=/data":                "chooses its own log.dirs",
		"--set=2:broker.rack=a":                 "ids are 1 to 1",
		"--nodes=0":                             "1 to 9",
	} {
		b := start(t, strings.Fields(flags)...)
		b.end()
		if left, _ := os.ReadDir(b.parent); len(left) > 0 || !strings.HasPrefix(b.first, "error\t") || !strings.Contains(b.first, want) {
			t.Errorf("%s: got %q and left %v, want %q", flags, b.first, left, want)
		}
	}
}

func TestOnlyCommittedRecordsAndOpenTransactionsArePending(t *testing.T) {
	b := start(t)
	if got := b.ask("pending app"); !strings.HasPrefix(got, "ok\tthere is no group") {
		t.Errorf("got %q", got)
	}
	producer := b.client(kgo.TransactionalID("t"))
	write := func() {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), kgo.StringRecord("x")).FirstErr())
	}
	commit := func(at int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("in", 0, at, -1)
		check(t, kadm.NewClient(producer).CommitAllOffsets(t.Context(), "app", offsets))
	}
	becomes := func(want string) {
		t.Helper()
		eventually(t, "it answered "+want, func() bool { return b.ask("pending app") == want })
	}
	write()
	commit(0)
	b.expect("pending app", "ok\ta transaction is open in in-0")
	check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	becomes("ok\tin-0 is committed up to offset 0 of 2")
	commit(1)
	b.expect("pending app", "ok")
	write()
	check(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	becomes("ok")
	write()
	check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	becomes("ok\tin-0 is committed up to offset 4 of 6")
}
