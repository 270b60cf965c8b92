package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// shownRebalances is how many describe prints. JSON has them all.
const shownRebalances = 5

func streamsCommand() *cobra.Command {
	return clientGroup("streams", "Look at and operate Kafka Streams applications",
		streamsListCommand, streamsDescribeCommand, streamsTopologyCommand, streamsDiffCommand, streamsResetCommand, streamsOrphansCommand,
		streamsRescaleCommand, streamsCheckCommand, streamsAdoptCommand, streamsSeekCommand, streamsStateCommand, streamsDeleteCommand, streamsSetCommand)
}

// forApplication makes cmd a command whose one argument names an application.
func (f *clientFlags) forApplication(cmd *cobra.Command, do func(*session, *inspect.Application) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = arguments("APP"), f.complete(groupNames(inspect.StreamsGroup), false)
	cmd.RunE = f.run(func(s *session, args []string) error {
		app, err := s.inspector.Application(s.ctx, args[0])
		if err != nil {
			return err
		}
		return do(s, app)
	})
	return cmd
}

func streamsListCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List applications with their state, lag and problems",
		Example: "  millrace streams list",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			list, err := s.inspector.Applications(s.ctx)
			if err != nil {
				return err
			}
			s.warn(list.Warnings)
			rows := newTable("APPLICATION", "STATE", "INSTANCES", "LAG", "PROBLEM")
			for _, app := range list.Items {
				var problems []string
				for _, problem := range app.Problems {
					problems = append(problems, words(problem.Kind))
				}
				if len(app.MissingOutputs) > 0 {
					problems = append(problems, "missing output topics")
				}
				if len(app.Unwritable) > 0 {
					problems = append(problems, "unwritable topics")
				}
				rows.add(app.ID, stateOf(&app), unlessDenied(app.Progress, len(app.Instances)), progressText(app.Progress), strings.Join(problems, ", "))
			}
			return s.report(list.Items, func() {
				s.table(rows, ifNone(list, "applications", "There are no applications. One shows here once it runs with group.protocol=streams."))
			})
		}),
	}
}

func stateOf(app *inspect.Application) string {
	if app.Moving {
		return app.State + ", warming up"
	}
	return app.State
}

func streamsDescribeCommand(f *clientFlags) *cobra.Command {
	return f.forApplication(&cobra.Command{
		Use:   "describe APP",
		Short: "Show an application's problems, tasks, moves and rebalances",
		Long: `Show an application's problems, its lag, the instances that its load needs, how
busy each thread is, each task's rates, its stores' sizes, the moves
under way with their progress and time left, and its last rebalances with the
reason for each move. Apache Kafka tells only the lag and the tasks.`,
		Example: "  millrace streams describe orders\n  watch millrace streams describe orders",
	}, func(s *session, app *inspect.Application) error {
		s.warn(app.Warnings)
		return s.report(app, func() { printApplication(s.printer, app) })
	})
}

func printApplication(p printer, app *inspect.Application) {
	p.line("Application %s is %s, with %s. Broker %d coordinates it.", app.ID, stateOf(app), count(len(app.Instances), "instance"), app.Coordinator)
	for _, problem := range app.Problems {
		p.heading("Problem: %s", problem.Detail)
		for _, topic := range problem.Topics {
			if near := problem.NearMatches[topic]; len(near) > 0 {
				p.line("  %q is close to: %s", topic, strings.Join(near, ", "))
			}
		}
	}
	if app.Advice != nil && len(app.Instances) > 0 && !slices.ContainsFunc(app.Problems, func(p overview.Problem) bool { return p.Kind != overview.RefusedBuild }) {
		p.line("%s", app.Advice.Summary)
	}
	if len(app.MissingOutputs) > 0 {
		p.heading("It writes to topics that do not exist: %s. `millrace topic create` makes them.", strings.Join(app.MissingOutputs, ", "))
	}
	if len(app.Unwritable) > 0 {
		p.heading("It writes to topics that cannot commit writes: %s. See `millrace cluster status`.", strings.Join(app.Unwritable, ", "))
	}
	printRefusal(p, app)
	if len(app.LeftBehind) > 0 {
		p.heading("Changelogs of stores that it no longer has: %s", strings.Join(app.LeftBehind, ", "))
	}
	if len(app.UnmetSettings) > 0 {
		p.heading("Its topics lack settings that the topology asks for. `millrace streams set %s --topic-settings --execute` sets them:", shellWord(app.ID))
		printUnmet(p, app.UnmetSettings)
	}
	p.line("")
	inputs := newTable("INPUT", "PARTITIONS", "LAG")
	for _, input := range app.Inputs {
		inputs.add(input.Topic, len(input.Partitions), lagText(input.Lags))
	}
	p.table(inputs, "None of its inputs exists.")

	names := threadNames(app)
	for _, instance := range app.Instances {
		printInstance(p, instance, names)
	}
	printStores(p, app)
	printMoves(p, app, names)
	printRebalances(p, app.Rebalances, names)
}

func printRefusal(p printer, app *inspect.Application) {
	if r := app.Refusal; r != nil {
		p.heading("A changed topology was refused at %s: %s", clock(r.At), r.Message)
	}
}

// threads maps member ids to names that people know.
type threads map[string]string

// threadNames uses client ids, with the member id where two threads share one.
func threadNames(app *inspect.Application) threads {
	known := map[string]overview.Thread{}
	for _, r := range app.Rebalances {
		maps.Copy(known, r.Threads)
	}
	present := map[string]bool{}
	for _, instance := range app.Instances {
		for _, m := range instance.Members {
			known[m.ID], present[m.ID] = overview.Thread{ClientID: m.ClientID, Process: instance.Process}, true
		}
	}
	names, uses := threads{}, map[string]int{}
	for id, t := range known {
		name := strings.TrimSuffix(t.ClientID, "-consumer")
		// Without a client.id, it starts with the application and the whole process id.
		if thread, unnamed := strings.CutPrefix(name, app.ID+"-"+t.Process); unnamed {
			name = short(t.Process) + thread
		}
		if names[id] = name; present[id] {
			uses[name]++
		}
	}
	for id, name := range names {
		if uses[name] > 1 {
			names[id] = name + "/" + id
		}
	}
	return names
}

func (t threads) of(member string) string { return cmp.Or(t[member], member) }

func taskID(t overview.Task) string { return fmt.Sprintf("%s_%d", t.Subtopology, t.Partition) }

func printInstance(p printer, instance overview.Instance, names threads) {
	where := cmp.Or(instance.Endpoint, instance.Host)
	if instance.Rack != "" {
		where += " in rack " + instance.Rack
	}
	if instance.State != "" {
		where += ", " + words(instance.State)
	}
	if instance.Build != "" {
		where += ", build " + instance.Build
	}
	if instance.InputRate != nil {
		where += ", " + measured(instance.InputRate) + " records/s"
	}
	if instance.LagMs != nil {
		where += ", " + behind(instance.LagMs) + " behind"
	}
	p.heading("Instance %s at %s", instance.Process, where)
	rows := newTable("  THREAD", "TASK", "ROLE", "INPUT LAG", "STATE LAG", "INPUT/S", "DONE/S", "DROPPED", "BEHIND", "REASON")
	for _, m := range instance.Members {
		thread := "  " + names.of(m.ID)
		if m.Departed {
			thread += " (away)"
		} else if m.Busy != nil {
			thread += fmt.Sprintf(" (%s, %.0f%% busy)", words(m.State), 100**m.Busy)
		}
		if len(m.Tasks) == 0 {
			rows.add(thread, "", "idle", "", "", "", "", "", "", "")
		}
		for _, t := range m.Tasks {
			role, inputLag := t.Role, ""
			if t.Revoking {
				role += ", revoking"
			}
			if t.Role == overview.Active {
				inputLag = known(t.InputLag)
			}
			rows.add(thread, taskID(t), role, inputLag, known(t.StateLag), measured(t.InputRate), measured(t.ProcessRate), measured(t.Dropped), behind(t.LagMs), t.Reason)
		}
	}
	p.table(rows, "")
}

func words(constant string) string { return strings.ToLower(strings.ReplaceAll(constant, "_", " ")) }

func behind(ms *int64) string {
	if ms == nil {
		return ""
	}
	return (time.Duration(*ms) * time.Millisecond).Round(100 * time.Millisecond).String()
}

// shellWord keeps a name that anyone may have chosen out of a command that is to be pasted.
func shellWord(app string) string {
	if protocol.CheckTopicName(app) != nil || strings.HasPrefix(app, "-") {
		return "APP"
	}
	return app
}

// measured is blank for a figure that has not come.
func measured[N int64 | float64](n *N) string {
	if n == nil {
		return ""
	}
	return fmt.Sprintf("%.0f", float64(*n))
}

// printStores sums each store over its active tasks.
func printStores(p printer, app *inspect.Application) {
	sums := map[string]overview.Store{}
	for _, instance := range app.Instances {
		for _, m := range instance.Members {
			for _, t := range m.Tasks {
				for _, store := range t.Stores {
					if sum := sums[store.Name]; t.Role == overview.Active {
						sums[store.Name] = overview.Store{Keys: sum.Keys + store.Keys, Bytes: sum.Bytes + store.Bytes}
					}
				}
			}
		}
	}
	if len(sums) == 0 {
		return
	}
	p.heading("Stores")
	rows := newTable("  STORE", "KEYS, ABOUT", "SIZE")
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		size := ""
		if sums[name].Bytes > 0 {
			size = byteSize(sums[name].Bytes)
		}
		rows.add("  "+name, sums[name].Keys, size)
	}
	p.table(rows, "")
}

// printMoves lists the tasks that are on their way to another thread.
func printMoves(p printer, app *inspect.Application, names threads) {
	type copyID struct{ member, task string }
	copies := map[copyID]overview.Task{}
	var leaving []copyID
	for _, instance := range app.Instances {
		for _, m := range instance.Members {
			for _, t := range m.Tasks {
				if copies[copyID{m.ID, taskID(t)}] = t; t.MovingTo != "" {
					leaving = append(leaving, copyID{m.ID, taskID(t)})
				}
			}
		}
	}
	if len(leaving) == 0 {
		return
	}
	p.heading("Moves under way")
	rows := newTable("  TASK", "FROM", "TO", "PROGRESS", "TIME LEFT", "REASON")
	for _, from := range leaving {
		to := copies[from].MovingTo
		arriving := copies[copyID{to, from.task}]
		progress, left := progressOf(arriving)
		rows.add("  "+from.task, names.of(from.member), names.of(to), progress, left, arriving.Reason)
	}
	p.table(rows, "")
}

func progressOf(t overview.Task) (progress, left string) {
	switch {
	case t.Progress == nil:
		return "handing over", ""
	case t.Progress.Queued:
		return "queued for a warm-up", ""
	case t.StateLag < 0 || t.StateSize <= 0:
		return "starting", ""
	}
	if t.Progress.RemainingMs >= 0 {
		left = "about " + max(time.Duration(t.Progress.RemainingMs)*time.Millisecond, time.Second).Round(time.Second).String()
	}
	copied := max(t.StateSize-t.StateLag, 0)
	return fmt.Sprintf("%d%% (%d of %d records)", 100*copied/t.StateSize, copied, t.StateSize), left
}

func printRebalances(p printer, rebalances []overview.Rebalance, names threads) {
	for _, r := range slices.Backward(rebalances[max(len(rebalances)-shownRebalances, 0):]) {
		outcome := "under way"
		if took := r.Ended.Sub(r.Started).Round(time.Millisecond); r.Superseded {
			outcome = "overtaken after " + took.String()
		} else if !r.Ended.IsZero() {
			outcome = "took " + took.String()
		}
		p.heading("Rebalance at %s, %s", clock(r.Started), outcome)
		for _, cause := range r.Causes {
			p.line("  because %s", cause)
		}
		if more := r.CauseCount - len(r.Causes); more > 0 {
			p.line("  and %s", count(more, "more cause"))
		}
		for _, move := range r.Moves {
			from := ""
			if move.From != "" {
				from = " from " + names.of(move.From)
			}
			p.line("  %s went%s to %s: %s", move.Task, from, names.of(move.To), move.Reason)
		}
		if more := r.MoveCount - len(r.Moves); more > 0 {
			p.line("  and %s", count(more, "more move"))
		}
	}
}
