// Package overview declares what a coordinator tells people about a streams group.
// Its types are the JSON of the console, the commands and the private API behind
// them, so a field may be added but not changed.
package overview

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Unknown stands for a lag, size or duration that could not be measured.
const Unknown = -1

// Application is a streams group. Versions and Rebalances run from the oldest to
// the newest.
type Application struct {
	Epoch           int32 `json:"epoch"`
	AssignmentEpoch int32 `json:"assignmentEpoch"`
	// Moving is set while tasks wait for copies of their state to catch up.
	Moving        bool   `json:"moving"`
	Assignor      string `json:"assignor,omitempty"`
	Standbys      int    `json:"standbys"`
	AcceptableLag int64  `json:"acceptableLag"`

	Advice    *Advice    `json:"advice,omitempty"`
	Problems  []Problem  `json:"problems,omitempty"`
	Instances []Instance `json:"instances,omitempty"`

	// Subtopologies is the current topology, as heartbeats give it.
	Subtopologies []Subtopology `json:"subtopologies,omitempty"`
	Versions      []Version     `json:"versions,omitempty"`
	// TopicSettings are those that it asks for, by internal topic.
	TopicSettings map[string]map[string]string `json:"topicSettings,omitempty"`
	// Refusal is the last changed topology that was turned away.
	Refusal *Refusal `json:"refusal,omitempty"`
	// LeftBehind names the changelogs of stores that no version in use has.
	LeftBehind []string    `json:"leftBehind,omitempty"`
	Rebalances []Rebalance `json:"rebalances,omitempty"`
}

// Advice says what size an application needs.
type Advice struct {
	// Summary has all of it in words, or why it is not Known.
	Summary string `json:"summary"`
	Known   bool   `json:"known"`
	// Instances like the present ones are needed for an input that keeps Threads busy.
	Instances int     `json:"instances,omitempty"`
	Threads   float64 `json:"threads,omitempty"`
	// The present instances need BacklogMs for Backlog records. It is Unknown if they
	// are FallingBehind.
	Backlog       int64 `json:"backlog,omitempty"`
	BacklogMs     int64 `json:"backlogMs"`
	FallingBehind bool  `json:"fallingBehind,omitempty"`
	// HotTask is the busiest task, if it fills a thread by itself.
	HotTask string `json:"hotTask,omitempty"`
}

// AddMember files a member under its instance, which it adds if that is new.
func (a *Application) AddMember(instance Instance, member Member) {
	i, found := slices.BinarySearchFunc(a.Instances, instance, func(x, y Instance) int { return cmp.Compare(x.Process, y.Process) })
	if !found {
		a.Instances = slices.Insert(a.Instances, i, instance)
	}
	a.Instances[i].Members = append(a.Instances[i].Members, member)
}

// The kinds of problem, spelt as the heartbeat statuses that report them.
const (
	MissingSources         = "MISSING_SOURCE_TOPICS"
	IncorrectlyPartitioned = "INCORRECTLY_PARTITIONED_TOPICS"
	MissingInternal        = "MISSING_INTERNAL_TOPICS"
	InvalidTopology        = "STREAMS_INVALID_TOPOLOGY"
	Shutdown               = "SHUTDOWN_APPLICATION"
	MissingTags            = "MISSING_CLIENT_TAGS"
)

// Problem is something that a person has to mend. An empty group has one too if
// its topology could not start.
type Problem struct {
	Kind string `json:"kind"`
	// Detail gives the cause and the remedy in plain words.
	Detail string   `json:"detail"`
	Topics []string `json:"topics,omitempty"`
	// NearMatches lists, by missing topic, existing ones with a like name.
	NearMatches map[string][]string `json:"nearMatches,omitempty"`
}

// Subtopology is a part of a topology that runs as one task per partition.
type Subtopology struct {
	ID string `json:"id"`
	// Sources includes the topics that Patterns match.
	Sources            []string `json:"sources,omitempty"`
	Patterns           []string `json:"patterns,omitempty"`
	RepartitionSources []string `json:"repartitionSources,omitempty"`
	RepartitionSinks   []string `json:"repartitionSinks,omitempty"`
	// Changelogs may name a source topic, which is the user's and not internal.
	Changelogs []string `json:"changelogs,omitempty"`
	Tasks      int32    `json:"tasks,omitempty"`
}

// Inputs returns the topics that the subtopology's tasks read.
func (s Subtopology) Inputs() []string { return slices.Concat(s.Sources, s.RepartitionSources) }

// Outline returns subtopologies in the form that can be drawn and asked for its
// topics. The topics that patterns match count as sources.
func Outline(subtopologies []Subtopology) *topology.Topology {
	internal := func(names []string) (topics []topology.InternalTopic) {
		for _, name := range names {
			topics = append(topics, topology.InternalTopic{Name: name})
		}
		return topics
	}
	outline := new(topology.Topology)
	for _, sub := range subtopologies {
		outline.Subtopologies = append(outline.Subtopologies, topology.Subtopology{
			ID: sub.ID, Sources: sub.Sources, Patterns: sub.Patterns, RepartitionSinks: sub.RepartitionSinks,
			RepartitionSources: internal(sub.RepartitionSources), Changelogs: internal(sub.Changelogs),
		})
	}
	return outline
}

// Version is one topology that the group remembers.
type Version struct {
	Version       string        `json:"version"`
	FirstSeen     time.Time     `json:"firstSeen"`
	Current       bool          `json:"current"`
	Members       int           `json:"members"`
	Subtopologies []Subtopology `json:"subtopologies,omitempty"`
	// Since is when it last became the current one, if that is known, and Replaced is the
	// version before it then. Changes are from that one, if it is still kept.
	Since    time.Time         `json:"since,omitzero"`
	Replaced string            `json:"replaced,omitempty"`
	Changes  []topology.Change `json:"changes,omitempty"`
}

// Refusal is a topology that was turned away.
type Refusal struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Message string    `json:"message"`
	// Topics are those that Message may name. They never leave the broker.
	Topics []string `json:"-"`
	// Topology leaves it only as Operations.Refused.
	Topology *topology.Topology `json:"-"`
}

// Instance is one process of an application.
type Instance struct {
	Process  string            `json:"process"`
	Host     string            `json:"host"`
	Endpoint string            `json:"endpoint,omitempty"`
	Rack     string            `json:"rack,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	Members  []Member          `json:"members"`
	// Build is the id that refusals and streams diff use.
	Build string `json:"build,omitempty"`
	// InputRate and LagMs cover its active tasks.
	InputRate *float64 `json:"inputRate,omitempty"`
	LagMs     *int64   `json:"lagMs,omitempty"`
	// State is as the instance reports it, such as RUNNING.
	State string `json:"state,omitempty"`
}

// Member is one stream thread.
type Member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Epoch      int32  `json:"epoch"`
	Version    string `json:"version,omitempty"`
	// Departed marks a static member that has left and may return.
	Departed bool   `json:"departed,omitempty"`
	Tasks    []Task `json:"tasks,omitempty"`
	// State and Busy, the share of its time that it works, are as the thread reports them.
	State string   `json:"state,omitempty"`
	Busy  *float64 `json:"busy,omitempty"`
}

// The roles of a task on a member. A planned task is one that the member is to own,
// and does not run yet.
const (
	Active  = "active"
	Standby = "standby"
	Warmup  = "warm-up"
	Planned = "planned"
)

// Task is one task on one member.
type Task struct {
	Subtopology string `json:"subtopology"`
	Partition   int32  `json:"partition"`
	Role        string `json:"role"`
	Stateful    bool   `json:"stateful"`
	// Revoking is set until the member confirms that it has given the role up.
	Revoking bool `json:"revoking,omitempty"`
	// InputLag is the task's share of the application's lag.
	InputLag int64 `json:"inputLag"`
	// LagMs is the age of its oldest unread record. Lists leave it out.
	LagMs *int64 `json:"lagMs,omitempty"`
	// StateLag is how many of the StateSize changelog records this copy lacks.
	StateLag  int64 `json:"stateLag"`
	StateSize int64 `json:"stateSize"`
	// Reason says why the member owns the task, or is to own it.
	Reason string `json:"reason,omitempty"`
	// MovingTo is the member that is to own a task that is active here.
	MovingTo string `json:"movingTo,omitempty"`
	// Progress is set on a copy that a move is waiting for.
	Progress *Progress `json:"progress,omitempty"`

	// InputRate is the records a second that arrive. The rest is as the thread reports it.
	InputRate   *float64 `json:"inputRate,omitempty"`
	ProcessRate *float64 `json:"processRate,omitempty"`
	Dropped     *int64   `json:"dropped,omitempty"`
	Stores      []Store  `json:"stores,omitempty"`
}

// Store is one task's part of a state store. Keys is an estimate, and one in memory
// tells no Bytes.
type Store struct {
	Name  string `json:"name"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes,omitempty"`
}

// Progress follows a copy of a task's state as it catches up.
type Progress struct {
	// Queued is set while it waits for one of num.warmup.replicas.
	Queued   bool      `json:"queued"`
	Started  time.Time `json:"started,omitzero"`
	StartLag int64     `json:"startLag"`
	// RemainingMs is an estimate, and Unknown until there is a pace to go by.
	RemainingMs int64 `json:"remainingMs"`
}

// Rebalance is the work that one change, or a burst of them, caused.
type Rebalance struct {
	Epoch   int32     `json:"epoch"`
	Started time.Time `json:"started"`
	// Ended is zero while it lasts. Superseded is set if the next one began first.
	Ended      time.Time `json:"ended,omitzero"`
	Superseded bool      `json:"superseded,omitempty"`
	// Causes and Moves are the first few of CauseCount and MoveCount.
	Causes     []string `json:"causes,omitempty"`
	CauseCount int      `json:"causeCount"`
	Moves      []Move   `json:"moves,omitempty"`
	MoveCount  int      `json:"moveCount"`
	// Threads has, by id, the members that Moves name, which may have left since.
	Threads map[string]Thread `json:"threads,omitempty"`
}

// Thread is what people know a member by.
type Thread struct {
	ClientID string `json:"clientId"`
	Process  string `json:"process"`
	Endpoint string `json:"endpoint,omitempty"`
}

// Move is an active task's change of owner.
type Move struct {
	At   time.Time `json:"at"`
	Task string    `json:"task"`
	// From and To are member ids. From is empty if the task had no owner.
	From   string `json:"from,omitempty"`
	To     string `json:"to"`
	Reason string `json:"reason"`
}
