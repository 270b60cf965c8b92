package cli

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"
)

// census is every topic and application, for deciding whose a topic is.
type census struct {
	topics map[string]inspect.Topic
	apps   []inspect.Application
	// users lists, by topic, the applications whose current topologies name it.
	users map[string][]string
}

// census fails unless it is complete: a missing application would make its topics
// look unused.
func (s *session) census() (*census, error) {
	topics, err := s.inspector.Topics(s.ctx)
	if err != nil {
		return nil, err
	}
	apps, err := s.inspector.Applications(s.ctx)
	if err != nil {
		return nil, err
	}
	c := &census{topics: map[string]inspect.Topic{}, apps: apps.Items, users: map[string][]string{}}
	for _, topic := range topics.Items {
		c.topics[topic.Name] = topic
	}
	if c.topics[protocol.OffsetsTopic].Offline > 0 {
		apps.Warnings = append(apps.Warnings, "some groups have no coordinator")
	}
	if len(apps.Warnings) > 0 {
		return nil, errIncomplete(apps.Warnings[0])
	}
	for _, app := range c.apps {
		for _, topic := range topicsInUse(&app) {
			c.users[topic] = append(c.users[topic], app.ID)
		}
	}
	return c, nil
}

func errIncomplete(cause string) error {
	return fmt.Errorf("cannot tell which topics are in use, because %s; see `millrace cluster status` and try again", cause)
}

// topicsInUse covers every version that has members, during a rollout.
func topicsInUse(app *inspect.Application) []string {
	topics := inspect.Outline(app.Subtopologies).Topics()
	for _, v := range app.Versions {
		if v.Members > 0 {
			topics = append(topics, inspect.Outline(v.Subtopologies).Topics()...)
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
	return slices.DeleteFunc(inspect.Outline(all).InternalTopics(), func(topic string) bool { return !strings.HasPrefix(topic, app.ID+"-") })
}

// orphan is an internal topic that no current topology uses.
type orphan struct {
	Topic string `json:"topic"`
	// Application is empty if none is known to have made it.
	Application string `json:"application,omitempty"`
	// Recorded is set if an earlier topology had it. Otherwise only its name tells.
	Recorded bool  `json:"recorded"`
	Bytes    int64 `json:"bytes"`
}

func streamsOrphansCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "orphans",
		Short: "List internal topics that no current topology uses",
		Long: `List the changelog and repartition topics that no current topology uses: those of
earlier versions, and others that are named like one. It deletes nothing.

An application on the classic protocol tells the broker no topology, so topics
that start with such a group's id are left out. One that has been stopped for so
long that its group has expired cannot be told from one that is gone.`,
		Example: "  millrace streams orphans",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			c, err := s.census()
			if err != nil {
				return err
			}
			groups, err := s.inspector.Listings(s.ctx)
			if err != nil {
				return err
			}
			if len(groups.Warnings) > 0 {
				return errIncomplete(groups.Warnings[0])
			}
			orphans, unsure := c.orphans(groups.Items)
			if unsure > 0 {
				s.notice("left out %s that a group with no topology may use", count(unsure, "topic"))
			}
			rows := newTable("TOPIC", "APPLICATION", "SIZE", "EVIDENCE")
			for _, o := range orphans {
				evidence := "only its name"
				if o.Recorded {
					evidence = "an earlier topology had it"
				}
				rows.add(o.Topic, o.Application, byteSize(o.Bytes), evidence)
			}
			return s.report(orphans, func() { s.table(rows, "There are no orphans.") })
		}),
	}
}

func (c *census) orphans(groups []inspect.Listing) (orphans []orphan, unsure int) {
	internalName := regexp.MustCompile(`.-.+-(changelog|repartition)$|-subscription-(registration|response)-topic$|-SUBSCRIPTION-(REGISTRATION|RESPONSE)-\d+-topic$`)
	makers := map[string]string{}
	for _, app := range c.apps {
		for _, topic := range ownTopics(&app) {
			makers[topic] = app.ID
		}
	}
	orphans = []orphan{}
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		o := orphan{Topic: name, Application: makers[name], Recorded: makers[name] != "", Bytes: c.topics[name].Bytes}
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
