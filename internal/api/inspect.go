package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Inspect tells the console and the commands what Kafka's APIs have no field for.
type Inspect struct {
	Streams  *Streams
	Replicas *replica.Manager
	Status   func() inspect.NodeStatus
	NodeID   int32
	// Led reports whether this node can reach a leader of the quorum.
	Led func() bool
}

func (a *Inspect) routes() []route { return []route{handle(0, 0, a.inspect)} }

func (a *Inspect) inspect(c *Call, req *inspect.Request) *inspect.Response {
	switch req.Subject {
	case inspect.OfNode:
		return inspect.Answer(a.node(c))
	case inspect.ToGiveUp:
		return inspect.Answer[inspect.NodeStatus](nil, a.giveUp(c, req.Loss))
	case inspect.OfApplication, inspect.OfHistory:
		return inspect.Answer(a.application(c, req))
	case inspect.OfOperations, inspect.ToOperate:
		return inspect.Answer(a.operations(c, req))
	case inspect.OfVantage:
		return inspect.Answer(a.vantage(c), nil)
	case inspect.OfGroup:
		return inspect.Answer(a.groupFacts(c, req.Group))
	default:
		return inspect.Answer[inspect.NodeStatus](nil,
			protocol.Errorf(kerr.InvalidRequest, "subject %d is unknown; use the same version of Millrace as the broker", req.Subject))
	}
}

func (a *Inspect) application(c *Call, req *inspect.Request) (*inspect.Application, error) {
	if _, err := a.Streams.describe(c, req.Group); err != nil {
		return nil, err
	}
	ctx, service := c.Context(), a.Streams.Service
	group, err := service.StreamsOverview(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	app := &inspect.Application{Listing: inspect.Listing{State: group.State}, Application: group.Application}
	// As in StreamsGroupDescribe, a fault of the store does not fail the group.
	app.Description, _ = service.Descriptions().Current(ctx, req.Group)
	if req.Subject == inspect.OfHistory {
		app.Descriptions, _ = service.Descriptions().History(ctx, req.Group)
	}
	withhold(app, group.Topics, hiddenFrom(c))
	return app, nil
}

func hiddenFrom(c *Call) func(topic string) bool {
	return func(topic string) bool { return !c.Allowed(auth.Describe, auth.Topic(topic)) }
}

// withhold takes out what would name a hidden topic. The current topology has been
// checked, but other versions and processor graphs name more.
func withhold(app *inspect.Application, topics []string, hidden func(string) bool) {
	if app.Refusal != nil && slices.ContainsFunc(app.Refusal.Topics, hidden) {
		refusal := *app.Refusal
		refusal.Message, app.Refusal = "the reason names topics that you may not describe", &refusal
	}
	if slices.ContainsFunc(topics, hidden) {
		app.Descriptions, app.Versions, app.LeftBehind, app.Rebalances = nil, nil, nil, nil
		app.HistoryWithheld = true
		app.Problems = slices.DeleteFunc(app.Problems, func(p overview.Problem) bool {
			return p.Kind == overview.InvalidTopology || slices.ContainsFunc(p.Topics, hidden)
		})
	}
	app.Description = description.Redact(app.Description, hidden)
	for i, version := range app.Descriptions {
		app.Descriptions[i].Description = description.Redact(version.Description, hidden)
	}
}
