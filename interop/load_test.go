package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

func measuredCluster(t *testing.T) *harness.Cluster {
	c := harness.NewCluster(t, harness.Options{Settings: map[string]string{
		"group.streams.load.window.ms": "10000", "group.streams.telemetry.interval.ms": "1000",
	}})
	c.Nodes[0].Console = harness.FreeAddr(t)
	c.Start()
	return c
}

func describeApplication(t *testing.T, c *harness.Cluster, args ...string) string {
	return harness.Output(t, exec.Command(harness.Binary(t), append([]string{"streams", "describe", "--bootstrap-server", c.Bootstrap()}, args...)...))
}

// awaitSeries waits until the metrics have a line that matches each pattern.
func awaitSeries(t *testing.T, c *harness.Cluster, patterns ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		resp, err := http.Get("http://" + c.Nodes[0].Console + "/metrics")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).Match(page) {
				return fmt.Errorf("no metric matches %s", pattern)
			}
		}
		return err
	})
}

func TestAnApplicationsTelemetryIsShown(t *testing.T) {
	millraceOnly(t)
	t.Parallel()
	c := measuredCluster(t)
	c.Tool("client-metrics", "--alter", "--name", "sends", "--metrics", "org.apache.kafka.producer.record.send.total",
		"--interval", "1000", "--match", "client_software_name=apache-kafka-java")
	app := counting.New(t, c, "shown")
	app.Start("a", app.AddCounter("clicks", counting.State{Partitions: 2, Keys: 100}))
	if got := c.Tool("client-metrics", "--describe"); !strings.Contains(got, "sends") || !strings.Contains(got, "interval.ms=1000") {
		t.Errorf("the subscriptions are:\n%s", got)
	}
	awaitSeries(t, c,
		`millrace_client_producer_record_send_total\{client_id="a-StreamThread-1-producer".* [1-9]`,
		`millrace_streams_instance_state\{group="shown".*state="RUNNING"`,
		`millrace_streams_thread_state\{group="shown".*state="RUNNING"`,
		`millrace_streams_thread_busy_ratio\{group="shown".* 0\.\d`,
		`millrace_streams_task_input_rate\{group="shown",task="0_1"\} (9\d|10\d)\b`,
		`millrace_streams_task_process_rate\{group="shown",task="0_1"\} [1-9]`,
		`millrace_streams_task_dropped_records_total\{group="shown",task="0_1"\} 0`,
		`millrace_streams_store_keys\{group="shown",store="clicks"\} [1-9]`,
		`millrace_streams_store_bytes\{group="shown",store="clicks"\} [1-9]`,
		`millrace_streams_instances_needed\{group="shown"\} 1`)
	described := describeApplication(t, c, "shown")
	for _, want := range []string{"(running, ", "% busy)", "threads busy, which needs", "  clicks "} {
		if !strings.Contains(described, want) {
			t.Errorf("the description lacks %q", want)
		}
	}
	t.Log(described)
}

func TestTasksArePlacedByLoad(t *testing.T) {
	longStreamsTest(t)
	c := measuredCluster(t)
	app := counting.New(t, c, "skew")
	clicks := app.AddCounter("clicks", counting.State{Partitions: 12, Keys: 20_000, Preloaded: true})
	clicks.SetRates(slices.Repeat([]float64{15}, 12))
	app.Start("a,b,c", clicks)
	clicks.AwaitOwners(map[string]int{"a": 4, "b": 4, "c": 4})

	rates, skewed := clicks.Skew(), time.Now()
	harness.Eventually(t, func() error {
		if busiest := clicks.Busiest(rates, 3); busiest > 1.1 {
			return fmt.Errorf("the busiest instance has %.2f of the mean", busiest)
		}
		return nil
	})
	t.Logf("the busiest had %.2f of the mean after %v", clicks.Busiest(rates, 3), time.Since(skewed))
	epoch := stableEpoch(t, c, "skew")
	for mended := time.Now(); time.Since(mended) < 40*time.Second; {
		clicks.AwaitCaughtUp()
		if now := stableEpoch(t, c, "skew"); now != epoch {
			t.Fatalf("tasks moved again:\n%s", describeApplication(t, c, "skew"))
		}
	}
	clicks.Finish()
	described := describeApplication(t, c, "skew")
	if t.Log(described); !strings.Contains(described, "to even out the load: it has ") {
		t.Error("no move gives its figures")
	}
}

func TestAdviceOnSizeIsNearTheTruth(t *testing.T) {
	longStreamsTest(t)
	// The work is long, so that a busy machine adds little to it.
	const work, partitions = 50 * time.Millisecond, 24
	c := measuredCluster(t)
	app := counting.New(t, c, "sized")
	app.Java.Flags = append(app.Java.Flags, fmt.Sprint("-Dwork.micros=", work.Microseconds()))
	app.Settings["max.poll.records"] = "20"
	clicks := app.AddCounter("clicks", counting.State{Partitions: partitions, Keys: 100})
	clicks.SetRates(slices.Repeat([]float64{0.2}, partitions))
	app.Start("a,b", clicks)
	clicks.AwaitOwners(map[string]int{"a": 12, "b": 12})

	// The advice is read after a fixed time, so that it cannot be picked by its value.
	advice := func(rates []float64) (described struct {
		Advice struct {
			Summary, HotTask string
			Known            bool
			Instances        int
		}
	}) {
		clicks.SetRates(rates)
		for changed := time.Now(); time.Since(changed) < 15*time.Second || !described.Advice.Known && time.Since(changed) < harness.Patience; {
			<-time.After(time.Second)
			noError(t, json.Unmarshal([]byte(describeApplication(t, c, "sized", "--json")), &described))
		}
		t.Log(described.Advice.Summary)
		return described
	}
	for _, rate := range []float64{12, 48, 108} {
		got, truth := advice(slices.Repeat([]float64{rate / partitions}, partitions)).Advice, math.Ceil(rate*work.Seconds())
		if !got.Known || math.Abs(float64(got.Instances)-truth) > 1 || got.HotTask != "" {
			t.Errorf("%v records a second need %v instances, and the advice is %+v", rate, truth, got)
		}
	}
	rates := slices.Repeat([]float64{0.4}, partitions)
	rates[5] = 60
	if got := advice(rates).Advice; got.HotTask != "0_5" || got.Instances > 2 {
		t.Errorf("with a hot partition the advice is %+v", got)
	}
}
