// Package streams is the membership protocol of Kafka Streams applications
// (KIP-1071), as a state machine that the group coordinator runs.
//
// A change of members, topics or settings raises the group epoch. Placement then
// computes a goal, and steps toward it as copies of state catch up; each step has
// a new assignment epoch. Every member reconciles toward its part of the latest
// step in its own heartbeats, and gets a task only once its last holder has
// confirmed giving it up.
//
// Members may run different versions of the topology. Each version is resolved on
// its own, so a new build that cannot start leaves the running ones alone.
package streams

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster does a group's I/O. But for Upgraded, it is called only from effects, off the loop.
type Cluster interface {
	// ProvideTopics creates and grows internal topics as the caller, and returns
	// the failures.
	ProvideTopics(ctx context.Context, caller auth.Caller, create, grow []topology.InternalTopic) map[string]error
	// MeasureLogs returns promptly, leaving out partitions that it cannot reach.
	MeasureLogs(ctx context.Context, group string, partitions []protocol.TopicPartition) Extents
	// ExpediteFetches keeps fetches from parking on the partitions for a moment.
	ExpediteFetches(ctx context.Context, partitions []protocol.TopicPartition)
	// AbortTransactions returns promptly, whether or not it could abort them all.
	AbortTransactions(ctx context.Context, producers []Producer)
	// Upgraded reports whether every node reads cluster version 2. It does no I/O.
	Upgraded() bool
}

// Group is one streams group. It implements membership.Group.
type Group struct {
	cluster Cluster

	groupRecord
	records      recordSet
	versions     map[topology.Version]*version
	members      map[string]*member
	departures   map[string]departureRecord // By process.
	descriptions description.Ledger
	timeline

	// Indexes that keep a heartbeat's cost apart from the group's size.
	instances      map[string]*member
	processes      map[string]int // Members of each.
	builds         map[build]int  // Members that have described each.
	stableAt       map[int32]int  // Stable members at each epoch.
	busyMembers    int            // Members with tasks in the latest step.
	endpointCount  int            // Members with an endpoint.
	warmupCount    int            // Warm-ups that running members are assigned.
	activeHolders  map[Task]int
	processHolders map[processTask]int
	stepOwners     map[Task]*member

	volatile
}

type processTask struct {
	process string
	task    Task
}

// volatile is what a new coordinator does without, or learns again.
type volatile struct {
	settings settings
	planner
	gauge

	instanceReports map[string]reported // By process.

	shutdownBy  string // The member that asked the application to stop.
	refusal     *overview.Refusal
	refusalLog  time.Time // When a refusal was last logged.
	endpoints   []endpointPartitions
	endpointsAt int32 // The endpoint epoch of endpoints.
	// suspectUntil is the latest end of a disconnected instance's grace.
	suspectUntil time.Time
}

type member struct {
	id      string
	records recordSet
	memberRecord
	assignmentRecord
	targetRecord
	version *version

	session
}

// session is the volatile part of a member.
type session struct {
	expires, timerDue time.Time
	// The member's last report of its positions in changelogs, and of their ends.
	positions, ends map[Task]int64
	// reportLost is set from a load until the member has been asked to report again.
	reportLost bool
	// resendAt is set while the member has not confirmed its assignment.
	resendAt time.Time
	// grantedAt is set from a grant of tasks until the member reports having them.
	grantedAt time.Time
	pacing
	vetting
	link     link
	reported reported
}

// departed reports whether a static member has left and may come back.
func (m *member) departed() bool { return m.Epoch == staticLeaveEpoch }

// New returns a group that does not exist until a record is applied to it.
func New(cluster Cluster) *Group {
	return &Group{
		cluster:        cluster,
		versions:       make(map[topology.Version]*version),
		members:        make(map[string]*member),
		departures:     make(map[string]departureRecord),
		instances:      make(map[string]*member),
		processes:      make(map[string]int),
		builds:         make(map[build]int),
		stableAt:       make(map[int32]int),
		activeHolders:  make(map[Task]int),
		processHolders: make(map[processTask]int),
		stepOwners:     make(map[Task]*member),
	}
}

// The states of a group.
const (
	StateEmpty       = "Empty"
	StateNotReady    = "NotReady"
	StateAssigning   = "Assigning"
	StateReconciling = "Reconciling"
	StateStable      = "Stable"
)

func (g *Group) state() string {
	switch {
	case g.Empty():
		return StateEmpty
	case !g.anyVersionReady():
		return StateNotReady
	case g.Epoch > g.AssignmentEpoch:
		return StateAssigning
	case g.stableAt[g.AssignmentEpoch] < len(g.members):
		return StateReconciling
	default:
		return StateStable
	}
}

// Summary implements membership.Group.
func (g *Group) Summary() membership.Summary {
	return membership.Summary{Kind: membership.Streams, ProtocolType: string(membership.Streams), State: g.state(), Epoch: g.Epoch}
}

// Exists implements membership.Group.
func (g *Group) Exists() bool {
	return g.records != 0 || len(g.versions)+len(g.members)+len(g.departures)+len(g.rebalances) > 0 || !g.descriptions.IsZero()
}

// Empty implements membership.Group.
func (g *Group) Empty() bool { return len(g.members) == 0 }

// EmptySince implements membership.Group.
func (g *Group) EmptySince() time.Time { return time.Time{} }

// Loaded implements membership.Group.
func (g *Group) Loaded(op *membership.Op) {
	g.readSettings(op)
	for _, m := range g.sortedMembers() {
		m.reportLost, m.grantedAt = m.ReportsOffsets, op.Now
		g.extendSession(op, m)
		if m.State == unrevoked {
			g.awaitRevocation(op, m)
		}
		g.moving = g.moving || !m.Step.equal(m.Goal)
	}
	g.presumeAsked()
	if g.restoreGoal(); g.moving {
		g.scheduleStep(op, stepInterval)
	}
}

// Delete implements membership.Group.
func (g *Group) Delete(op *membership.Op) {
	g.forgetDepartures(op, func(departureRecord) bool { return true })
	for _, v := range g.history() {
		erase(op, string(v.id), layoutType, topologyType)
	}
	for _, key := range g.descriptions.Keys() {
		erase(op, key, descriptionType)
	}
	g.trimTimeline(op, 0)
	erase(op, "", groupType)
}

func (g *Group) sortedMembers() []*member {
	members := make([]*member, 0, len(g.members))
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		members = append(members, g.members[id])
	}
	return members
}

// settings are the group's, as of one version of the metadata.
type settings struct {
	placement.Settings
	read     bool
	metadata int64

	maxSize            int
	assignor           string
	sessionTimeout     time.Duration
	loadWindow         time.Duration
	takeoverGrace      time.Duration
	assignmentInterval time.Duration
	heartbeatInterval  time.Duration
	offsetInterval     time.Duration // Zero unless someone has set it, since the default adapts.
	initialDelay       time.Duration
	initialDelaySet    bool
}

func (g *Group) readSettings(op *membership.Op) {
	if g.settings.read && g.settings.metadata == op.Metadata.Version() {
		return
	}
	values := op.Settings()
	g.settings = settings{
		Settings: placement.Settings{
			Standbys:      int(config.StreamsStandbyReplicas.Get(values)),
			Warmups:       int(config.StreamsWarmupReplicas.Get(values)),
			AcceptableLag: config.StreamsAcceptableRecoveryLag.Get(values),
			TagKeys:       config.StreamsRackAwareTags.Get(values),
		},
		read:               true,
		metadata:           op.Metadata.Version(),
		maxSize:            int(config.StreamsMaxSize.Get(values)),
		assignor:           config.StreamsAssignorName.Get(values),
		sessionTimeout:     config.StreamsSessionTimeout.Get(values),
		loadWindow:         config.StreamsLoadWindow.Get(values),
		takeoverGrace:      config.StreamsTakeoverGrace.Get(values),
		assignmentInterval: config.StreamsAssignmentInterval.Get(values),
		heartbeatInterval:  membership.HeartbeatInterval(values, config.StreamsHeartbeatInterval, config.StreamsSessionTimeout),
		initialDelay:       config.StreamsInitialRebalanceDelay.Get(values),
		initialDelaySet:    config.StreamsInitialRebalanceDelay.IsSet(values),
	}
	if config.StreamsTaskOffsetInterval.IsSet(values) {
		g.settings.offsetInterval = config.StreamsTaskOffsetInterval.Get(values)
	}
	if g.settings.assignor == "" {
		g.settings.assignor = append(config.StreamsAssignors.Get(values), "optimal")[0]
	}
}
