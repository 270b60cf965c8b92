package action

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// Orphan is an internal topic that no current topology uses.
type Orphan struct {
	Topic string `json:"topic"`
	// Application is empty if none is known to have made it.
	Application string `json:"application,omitempty"`
	// Recorded is set if an earlier topology had it. Otherwise only its name tells.
	Recorded bool  `json:"recorded"`
	Bytes    int64 `json:"bytes"`
}

// FindOrphans also counts the topics that it leaves out because a group that tells
// no topology may use them.
func FindOrphans(ctx context.Context, cluster Cluster) (orphans []Orphan, unsure int, err error) {
	c, err := takeCensus(ctx, cluster)
	if err != nil {
		return nil, 0, err
	}
	groups, err := cluster.Inspector.Listings(ctx)
	if err != nil {
		return nil, 0, err
	}
	if len(groups.Warnings) > 0 {
		return nil, 0, errIncomplete(groups.Warnings[0])
	}
	orphans, unsure = c.orphans(groups.Items)
	return orphans, unsure, nil
}

func (c *census) orphans(groups []inspect.Listing) (orphans []Orphan, unsure int) {
	internalName := regexp.MustCompile(`.-.+-(changelog|repartition)$|-subscription-(registration|response)-topic$|-SUBSCRIPTION-(REGISTRATION|RESPONSE)-\d+-topic$`)
	makers := map[string]string{}
	for _, app := range c.apps {
		for _, topic := range ownTopics(&app) {
			makers[topic] = app.ID
		}
	}
	orphans = []Orphan{}
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		o := Orphan{Topic: name, Application: makers[name], Recorded: makers[name] != "", Bytes: c.topics[name].Bytes}
		if len(c.users[name]) > 0 || !o.Recorded && !internalName.MatchString(name) {
			continue
		}
		opaque := false
		for _, g := range groups {
			if !o.Recorded && strings.HasPrefix(name, g.ID+"-") {
				// Groups are sorted, so the longest id comes last.
				o.Application, opaque = g.ID, opaque || g.Type != inspect.StreamsGroup
			}
		}
		if opaque {
			unsure++
		} else {
			orphans = append(orphans, o)
		}
	}
	return orphans, unsure
}
