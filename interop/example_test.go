package interop

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// Streams 4.2 speaks the first version of the heartbeat and reports no offsets.
func TestExampleIsExactAloneAndWhileAnotherJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	for _, jars := range []harness.Jars{harness.Kafka44, harness.Streams42} {
		t.Run(string(jars), func(t *testing.T) {
			t.Parallel()
			g := newGlossaryRun(t, jars, nil)
			a := g.start("a")
			g.feed(1000)
			g.expectExact()

			b := g.start("b")
			g.settle(a, b)
			g.feed(200)
			g.expectExact()

			g.feed(200)
			b.Signal(syscall.SIGTERM)
			g.settle(a)
			g.expectExact()
		})
	}
}

func TestExampleLosesNothingWhenTheBrokerIsKilledOrStopped(t *testing.T) {
	t.Parallel()
	g := newGlossaryRun(t, harness.Kafka44, nil)
	broker := g.cluster.Node(1)
	a := g.start("a")
	g.settle(a)

	for range 3 {
		before := g.records("mentions")
		g.feed(3000)
		g.until(func() error {
			if g.records("mentions") == before {
				return errors.New("the application has not begun on the new lines")
			}
			return nil
		})
		broker.Kill()
		broker.Start()
		g.settle(a)
		g.expectAtLeastOnce()
	}

	g.feed(1000)
	if code := broker.Stop(); code != 0 && g.cluster.Product == harness.Millrace {
		t.Fatalf("the broker exited with code %d on SIGTERM", code)
	}
	broker.Start()
	g.settle(a)
	g.expectAtLeastOnce()
}

func TestExampleStandbyTakesOverFromAKilledInstance(t *testing.T) {
	t.Parallel()
	g := newGlossaryRun(t, harness.Kafka44, map[string]string{
		"group.streams.num.standby.replicas":   "1",
		"group.streams.min.session.timeout.ms": "10000",
		"group.streams.session.timeout.ms":     "10000",
	})
	a, b := g.start("a"), g.start("b")
	g.feedUntil(func() error {
		_, roles, err := g.stable(a, b)
		if err != nil {
			return err
		}
		stateful := slices.DeleteFunc(roles[a].active, func(task string) bool { return !strings.HasPrefix(task, glossaryStateful+"_") })
		if len(stateful) == 0 || !slices.Equal(stateful, roles[b].standby) {
			return fmt.Errorf("a runs the stateful tasks %v, and b stands by for %v", stateful, roles[b].standby)
		}
		return nil
	})
	g.feed(2000)
	g.expectExact()

	logged := len(b.Stderr())
	a.Kill()
	g.settle(b)
	g.feed(200)
	g.expectExact()

	restores := regexp.MustCompile(`Finished restoring changelog glossary-word-counts-changelog-\d+ .* (\d+) records`).
		FindAllStringSubmatch(b.Stderr()[logged:], -1)
	if len(restores) == 0 {
		t.Fatal("b logged no restore of the counts")
	}
	for _, restore := range restores {
		if restore[1] != "0" {
			t.Errorf("the standby had the whole session timeout to catch up, but: %s", restore[0])
		}
	}
}

func TestExampleStaticMemberRestartsWithoutARebalance(t *testing.T) {
	t.Parallel()
	g := newGlossaryRun(t, harness.Kafka44, nil)
	a, b := g.start("a", "group.instance.id=a"), g.start("b", "group.instance.id=b")
	epoch, roles := g.settle(a, b)
	g.expectExact()
	statesOfA := a.Stdout()

	b.Stop()
	g.feed(200)
	g.restart(b)
	epochAfter, rolesAfter := g.settle(a, b)
	g.expectExact()
	if epochAfter != epoch || !slices.Equal(rolesAfter[b].active, roles[b].active) {
		t.Errorf("b had %v at group epoch %d, and came back to %v at %d", roles[b].active, epoch, rolesAfter[b].active, epochAfter)
	}
	if more := strings.TrimPrefix(a.Stdout(), statesOfA); more != "" {
		t.Errorf("b's restart disturbed a:\n%s", more)
	}
}

func TestExampleQueryFindsItsKeysOwner(t *testing.T) {
	t.Parallel()
	g := newGlossaryRun(t, harness.Kafka44, nil)
	a, b := g.start("a"), g.start("b")
	for _, instances := range [][]*glossaryInstance{{a, b}, {a}} {
		if len(instances) == 1 {
			b.Stop()
		}
		_, roles := g.settle(instances...)
		g.feed(100)
		g.expectExact()

		partitioner := kgo.StickyKeyPartitioner(nil).ForTopic("")
		for _, term := range glossaryTerms {
			task := fmt.Sprintf("%s_%d", glossaryStateful, partitioner.Partition(&kgo.Record{Key: []byte(term)}, glossaryPartitions))
			owner := instances[slices.IndexFunc(instances, func(in *glossaryInstance) bool { return slices.Contains(roles[in].active, task) })]
			for _, asked := range instances {
				g.until(func() error { return glossaryQuery(asked, term, owner, g.fed[term]) })
			}
		}
	}
}

// glossaryQuery asks one instance for a count, and follows its redirection.
func glossaryQuery(asked *glossaryInstance, term string, owner *glossaryInstance, count int) error {
	response, err := http.Get("http://" + asked.addr + "/" + term)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if host := response.Request.URL.Host; host != owner.addr || string(body) != strconv.Itoa(count)+"\n" {
		return fmt.Errorf("asked %s for %q and got %q from %s; want %d from %s", asked.name, term, body, host, count, owner.addr)
	}
	return nil
}

func TestStreamsGroupsTool(t *testing.T) {
	t.Parallel()
	g := newGlossaryRun(t, harness.Kafka44, nil)
	expect := func(args string, patterns ...string) {
		t.Helper()
		out := g.cluster.Tool("streams-groups", strings.Fields(args)...)
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(out) {
				t.Fatalf("kafka-streams-groups %s printed no match for %q:\n%s", args, pattern, out)
			}
		}
	}
	a := g.start("a")
	g.feed(100)
	g.settle(a)
	g.expectExact()

	expect("--list --state Stable", `glossary +Stable`)
	expect("--describe --group glossary --state --verbose", `glossary +127\.0\.0\.1:\d+ \(1\) .*Stable +\d+ +\d+ +1`)
	expect("--describe --group glossary --members", `a-StreamThread-1-consumer +ACTIVE: 0:\[0,1,2,3\]; 1:\[0,1,2,3\];`)
	expect("--describe --group glossary --offsets", `glossary +lines +3 +0\s`, `glossary +glossary-by-word-repartition +0 +0\s`)
	expect("--delete --group glossary", `GroupNotEmpty`)

	a.Stop()
	expect("--reset-offsets --group glossary --input-topic lines --to-offset 1 --execute", `glossary +lines +2 +1\s`)
	admin := g.cluster.Admin()
	if offsets, err := admin.FetchOffsets(t.Context(), glossaryGroup); err != nil || offsets["lines"][2].At != 1 {
		t.Fatalf("after the reset the offsets are %v, %v", offsets["lines"], err)
	}
	expect("--delete --group glossary --delete-all-internal-topics", `Deletion of requested streams groups \('glossary'\) was successful`)
	if groups, err := admin.ListGroups(t.Context()); err != nil || len(groups) != 0 {
		t.Errorf("after the deletion the groups are %v, %v", groups.Groups(), err)
	}
	g.until(func() error {
		topics, err := g.cluster.Admin().ListTopics(t.Context())
		if names := topics.Names(); err != nil || !slices.Equal(names, []string{"definitions", "lines", "mentions"}) {
			return fmt.Errorf("after the deletion the topics are %v (%w)", names, err)
		}
		return nil
	})
}

func TestExampleBuildsWithItsOwnPOM(t *testing.T) {
	t.Parallel()
	mvn := harness.Require(t, "mvn", "Apache Maven")
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(harness.Path(t, "examples/glossary"))); err != nil {
		t.Fatal(err)
	}
	// A bad argument shows that the main class ran, and needs no broker.
	cmd := exec.Command(mvn, "--batch-mode", "--quiet", "--file", dir, "compile", "exec:java", "-Dexec.args=oops")
	cmd.Env = append(os.Environ(), "MAVEN_OPTS=-XX:TieredStopAtLevel=1 "+os.Getenv("MAVEN_OPTS"))
	if out := harness.Run(t, cmd).Stdout(); !strings.Contains(out, "'oops' is not a setting") {
		t.Fatalf("Maven did not run the example:\n%s", out)
	}
}

func TestDemoPrintsEveryMention(t *testing.T) {
	t.Parallel()
	harness.Java(t, harness.Kafka44, "examples/glossary/src") // Skips without a JDK.
	demo := filepath.Join(t.TempDir(), "demo.exe")
	harness.Output(t, exec.Command("go", "build", "-buildvcs=false", "-o", demo, harness.Path(t, "examples/demo")))
	cmd := exec.Command(demo, "-duration", "1s")
	cmd.Env = append(os.Environ(), "INTEROP_MILLRACE="+harness.Binary(t))
	out := harness.Output(t, cmd)
	for _, pattern := range []string{`broker +2 +a server that stores partitions`, `All \d+ mentions arrived`} {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("the demo printed no match for %q:\n%s", pattern, out)
		}
	}
}
