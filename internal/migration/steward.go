// Package migration moves topics and groups here from another cluster. Package mirror
// copies the records. All else is the work of one broker, the steward: it finds what there
// is to copy, brings settings, ACLs and offsets along, and answers the commands.
//
// The steward keeps nothing that it cannot learn again, so any broker can take over.
package migration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	roundInterval = 5 * time.Second
	roundTimeout  = time.Minute
)

// Config connects a Steward to its node.
type Config struct {
	NodeID    int32
	ClusterID func() string
	Settings  *config.Values // The static ones.
	Image     func() *metadata.Image
	Peers     *peer.Router
	Network   peer.Dialer
	// EnforcesACLs reports whether the node has an authorizer.
	EnforcesACLs   func() bool
	EnsureInternal func(ctx context.Context, topic string) error
	Logger         *slog.Logger
}

// Steward acts only on the broker that Of names.
type Steward struct {
	cfg  Config
	wake chan struct{}
	// turn is held for a round or a command, and guards the next three.
	turn      chan struct{}
	source    *source
	pending   *snapshot
	restarted map[string]bool // Outdated topics that have not caught up since they were copied anew.

	mu         sync.Mutex
	commands   int                // Those that have the turn or wait for it.
	leaveRound context.CancelFunc // Makes way for a command.
	findings   findings
}

// findings is what the last round learnt.
type findings struct {
	startedMs           int64 // Of the migration.
	groups              []string
	problems, notCopied []string
	offsetsAsOf         time.Time
	samples             []sample
}

// New returns a steward that does nothing until it is run.
func New(cfg Config) *Steward {
	return &Steward{cfg: cfg, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), restarted: map[string]bool{}, leaveRound: func() {}}
}

// Of returns the steward's id, which is the lowest of the active brokers, or -1.
func Of(image *metadata.Image) int32 {
	for b := range image.Brokers() {
		if b.Active() {
			return b.ID
		}
	}
	return -1
}

// Changed follows each new image.
func (s *Steward) Changed() { mirror.Signal(s.wake) }

func (s *Steward) inOffice() bool {
	image := s.cfg.Image()
	return image.Migration != nil && Of(image) == s.cfg.NodeID
}

// Run returns when ctx ends.
func (s *Steward) Run(ctx context.Context) {
	for ctx.Err() == nil {
		for s.inOffice() && s.takeRound(ctx) && mirror.Pause(ctx, roundInterval, nil) {
		}
		s.turn <- struct{}{}
		s.hangUp()
		<-s.turn
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

func (s *Steward) hangUp() {
	if s.source != nil {
		s.source.client.Close()
	}
	s.source, s.pending = nil, nil
}

func (s *Steward) takeRound(ctx context.Context) (live bool) {
	round, leave := context.WithTimeout(ctx, roundTimeout)
	defer leave()
	s.mu.Lock()
	busy := s.commands > 0
	s.leaveRound = leave
	if s.mu.Unlock(); busy {
		return ctx.Err() == nil
	}
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if m := s.cfg.Image().Migration; m != nil {
		s.round(round, m)
	}
	return ctx.Err() == nil
}

// round brings everything but the records up to date.
func (s *Steward) round(ctx context.Context, m *metadata.Migration) {
	v, err := s.survey(ctx, m)
	if err == nil {
		err = s.follow(ctx, v)
	}
	if err == nil {
		err = s.followOffsets(ctx, v)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	s.status(ctx) // For its sample of the lag.
	s.note(m, func(f *findings) {
		var problems []string
		if v != nil {
			f.groups, f.notCopied, problems = slices.Sorted(maps.Keys(v.offsets)), v.notCopied, v.problems
		}
		if err != nil {
			problems = append(problems, err.Error())
		}
		for _, problem := range problems[:min(len(problems), maxListed)] {
			if !slices.Contains(f.problems, problem) {
				s.cfg.Logger.Warn("The migration is held up", "cause", problem)
			}
		}
		f.problems = problems
	})
}

// note edits what is known of a migration.
func (s *Steward) note(m *metadata.Migration, edit func(*findings)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.findings.startedMs != m.StartedMs {
		s.findings = findings{startedMs: m.StartedMs}
	}
	edit(&s.findings)
}

// Serve answers a request here.
func (s *Steward) Serve(ctx context.Context, req *Request) (*Report, error) {
	if req.TimeoutMillis > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, protocol.Millis(req.TimeoutMillis))
		defer cancel()
	}
	if req.Verb == Status {
		return s.status(ctx), nil
	}
	s.mu.Lock()
	s.commands++
	s.leaveRound()
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.commands--
		s.Changed()
	}()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, refuse("another `millrace migrate` command is at work; try again when it has ended")
	}

	switch m := s.cfg.Image().Migration; {
	case req.Verb == Start:
		return s.start(ctx, req, m)
	case m == nil:
		return nil, refuse("no migration is under way; begin one with `millrace migrate start`")
	case req.Verb == Finish:
		return s.finish(ctx, req, m)
	case req.Verb == Abort:
		return s.abort(ctx, req, m)
	default:
		return nil, refuse("%.40q is no verb of a migration; use the same version of Millrace as the broker", req.Verb)
	}
}

func refuse(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// record has the controller take a step, and returns the problems of its parts.
func (s *Steward) record(ctx context.Context, m *metadata.Migration, step *peer.CopyRequest) ([]string, error) {
	step.StartedMs = m.StartedMs
	resp, err := s.cfg.Peers.Controller(ctx, step)
	if err != nil {
		return nil, err
	}
	answer := resp.(*peer.CopyResponse)
	return answer.Problems, protocol.FromWire(answer.ErrorCode, answer.ErrorMessage)
}

// maxListed keeps a message readable.
const maxListed = 20

func list(items []string, separator string) string {
	if more := len(items) - maxListed; more > 0 {
		items = append(items[:maxListed:maxListed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(items, separator)
}
