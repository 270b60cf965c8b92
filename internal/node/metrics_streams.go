package node

import (
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// maxStreamsSeries bounds the series of instances, threads, tasks and stores in a scrape.
// An application's advice is always there.
const maxStreamsSeries = 20_000

// streamsMetrics writes what is measured and reported of applications.
type streamsMetrics struct {
	known, needed, threads, backlog, behind, hot                        metrics.Family
	instance, thread, busy, input, processed, dropped, keys, storeBytes metrics.Family
	problem                                                             metrics.Family

	series int
}

func newStreamsMetrics(page *metrics.Page) *streamsMetrics {
	s := &streamsMetrics{}
	limited := func(family metrics.Family) metrics.Family {
		return func(value float64, labels ...string) {
			if s.series++; s.series <= maxStreamsSeries {
				family(value, labels...)
			}
		}
	}
	s.problem = page.Gauge("millrace_streams_problem", "1 for each kind of problem that an application has, such as REFUSED_BUILD.")
	s.known = page.Gauge("millrace_streams_advice_known", "1 if the application's size can be judged.")
	s.needed = page.Gauge("millrace_streams_instances_needed", "The instances that the input needs; absent while that is not known.")
	s.threads = page.Gauge("millrace_streams_threads_needed", "The threads that the input would keep wholly busy.")
	s.backlog = page.Gauge("millrace_streams_backlog_seconds", "How long the present instances need to catch up; absent if they will not.")
	s.behind = page.Gauge("millrace_streams_falling_behind", "1 if some thread gets more than it can process.")
	s.hot = page.Gauge("millrace_streams_hot_task", "1 for the busiest task, if it fills a thread by itself.")
	s.instance = limited(page.Gauge("millrace_streams_instance_state", "1 for the state that an instance reports."))
	s.thread = limited(page.Gauge("millrace_streams_thread_state", "1 for the state that a thread reports."))
	s.busy = limited(page.Gauge("millrace_streams_thread_busy_ratio", "The share of its time that a thread processes, punctuates or commits."))
	s.keys = limited(page.Gauge("millrace_streams_store_keys", "A store's estimated keys, over its active tasks."))
	s.storeBytes = limited(page.Gauge("millrace_streams_store_bytes", "A RocksDB store's files and memtables, over its active tasks."))
	s.input = limited(page.Gauge("millrace_streams_task_input_rate", "Records a second that arrive for a task."))
	s.processed = limited(page.Gauge("millrace_streams_task_process_rate", "Records a second that a task processes."))
	s.dropped = limited(page.Counter("millrace_streams_task_dropped_records_total", "Records that a task has dropped on its present thread."))
	return s
}

func (s *streamsMetrics) finish(page *metrics.Page) {
	page.Gauge("millrace_streams_omitted_series", "Series of applications that this scrape had no room for.")(float64(max(s.series-maxStreamsSeries, 0)))
}

func (s *streamsMetrics) write(group string, app *overview.Application) {
	kinds := map[string]bool{}
	for _, p := range app.Problems {
		if !kinds[p.Kind] {
			kinds[p.Kind] = true
			s.problem(1, "group", group, "kind", p.Kind)
		}
	}
	a := app.Advice
	if s.known(one(a.Known), "group", group); a.Known {
		s.needed(float64(a.Instances), "group", group)
		s.threads(a.Threads, "group", group)
		s.behind(one(a.FallingBehind), "group", group)
		if a.BacklogMs != overview.Unknown {
			s.backlog(float64(a.BacklogMs)/1000, "group", group)
		}
		if a.HotTask != "" {
			s.hot(1, "group", group, "task", a.HotTask)
		}
	}
	var active []overview.Task
	for _, instance := range app.Instances {
		if instance.State != "" {
			s.instance(1, "group", group, "process", instance.Process, "state", instance.State)
		}
		for _, m := range instance.Members {
			if labels := []string{"group", group, "process", instance.Process, "member", m.ID, "client_id", m.ClientID}; m.Busy != nil {
				s.busy(*m.Busy, labels...)
				s.thread(1, append(labels, "state", m.State)...)
			}
			active = append(active, slices.DeleteFunc(m.Tasks, func(t overview.Task) bool { return t.Role != overview.Active })...)
		}
	}
	s.writeStores(group, active)
	for _, t := range active {
		labels := []string{"group", group, "task", fmt.Sprintf("%s_%d", t.Subtopology, t.Partition)}
		if t.InputRate != nil {
			s.input(*t.InputRate, labels...)
		}
		if t.ProcessRate != nil {
			s.processed(*t.ProcessRate, labels...)
		}
		if t.Dropped != nil {
			s.dropped(float64(*t.Dropped), labels...)
		}
	}
}

func (s *streamsMetrics) writeStores(group string, tasks []overview.Task) {
	keys, bytes := map[string]float64{}, map[string]float64{}
	for _, t := range tasks {
		for _, store := range t.Stores {
			keys[store.Name] += float64(store.Keys)
			bytes[store.Name] += float64(store.Bytes)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		if s.keys(keys[name], "group", group, "store", name); bytes[name] > 0 {
			s.storeBytes(bytes[name], "group", group, "store", name)
		}
	}
}
