package action

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"

	"github.com/millrace-io/millrace/internal/streams/overview"
)

// census is every topic and application, for deciding whose a topic is.
type census struct {
	topics map[string]inspect.Topic
	apps   []inspect.Application
	// users lists, by topic, the applications whose current topologies name it.
	users map[string][]string
}

// takeCensus fails unless it is complete: a missing application would make its topics
// look unused.
func takeCensus(ctx context.Context, cluster Cluster) (*census, error) {
	topics, err := cluster.Inspector.Topics(ctx)
	if err != nil {
		return nil, err
	}
	apps, err := cluster.Inspector.Applications(ctx)
	if err != nil {
		return nil, err
	}
	c := &census{topics: map[string]inspect.Topic{}, users: map[string][]string{}}
	for _, topic := range topics.Items {
		c.topics[topic.Name] = topic
	}
	if c.topics[protocol.OffsetsTopic].Offline > 0 {
		apps.Warnings = append(apps.Warnings, "some groups have no coordinator")
	}
	if len(apps.Warnings) > 0 {
		return nil, errIncomplete(apps.Warnings[0])
	}
	for _, app := range apps.Items {
		if err := checkSeen(app.Listing, app.Progress); err != nil {
			return nil, err
		}
		if !app.Denied {
			c.apps = append(c.apps, app)
		}
		for _, topic := range topicsInUse(&app) {
			c.users[topic] = append(c.users[topic], app.ID)
		}
	}
	return c, nil
}

func errIncomplete(cause string) error {
	return fmt.Errorf("cannot tell which topics are in use, because %s; see `millrace cluster status` and try again", cause)
}

// checkSeen refuses a group that the caller may describe but for one hidden topic, since
// it may well use others that the caller can change.
func checkSeen(l inspect.Listing, p inspect.Progress) error {
	if p.Denied && p.Withheld {
		return fmt.Errorf("cannot tell which topics are in use, because group %.300q has a topic that you may not describe; add an ACL that allows it", l.ID)
	}
	return nil
}

// topicsInUse covers every version that has members, during a rollout.
func topicsInUse(app *inspect.Application) []string {
	topics := overview.Outline(app.Subtopologies).Topics()
	for _, v := range app.Versions {
		if v.Members > 0 {
			topics = append(topics, overview.Outline(v.Subtopologies).Topics()...)
		}
	}
	return sortedSet(append(topics, describedTopics(app.Description)...))
}

// describedTopics includes outputs and global stores' topics, which heartbeats
// leave out.
func describedTopics(d *topologystore.Description) (topics []string) {
	if d == nil {
		return nil
	}
	for _, sub := range d.Subtopologies {
		for _, node := range sub.Nodes {
			if topics = append(topics, node.SourceTopics...); node.SinkTopic != "" {
				topics = append(topics, node.SinkTopic)
			}
		}
	}
	for _, global := range d.GlobalStores {
		topics = append(topics, global.Source.SourceTopics...)
	}
	return topics
}

// ownTopics returns the internal topics of every remembered version. It leaves out
// whatever any version read as a source, since that data came from elsewhere, and
// names that Kafka Streams would not have given them.
func ownTopics(app *inspect.Application) []string {
	all := slices.Clone(app.Subtopologies)
	for _, v := range app.Versions {
		all = append(all, v.Subtopologies...)
	}
	return slices.DeleteFunc(overview.Outline(all).InternalTopics(), func(topic string) bool { return !strings.HasPrefix(topic, app.ID+"-") })
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
