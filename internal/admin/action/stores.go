package action

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

func changelogName(app, store string) string { return app + "-" + store + "-changelog" }

// storeName returns the name that an application has for a changelog. Only a
// description tells that of a table whose source is its changelog.
func storeName(app *inspect.Application, topic string) string {
	if app.Description != nil {
		for _, sub := range app.Description.Subtopologies {
			var fed []string
			for store, source := range storeSources(sub) {
				if source == topic {
					fed = append(fed, store)
				}
			}
			if len(fed) > 0 {
				return slices.Min(fed)
			}
		}
	}
	if rest, own := strings.CutPrefix(topic, app.ID+"-"); own && strings.HasSuffix(rest, "-changelog") {
		return strings.TrimSuffix(rest, "-changelog")
	}
	return topic
}

// findChangelog takes a store's name, or its changelog's.
func findChangelog(app *inspect.Application, name string, changelogs []string) (string, error) {
	var names []string
	for _, topic := range changelogs {
		if names = append(names, storeName(app, topic)); topic == name || names[len(names)-1] == name {
			return topic, nil
		}
	}
	return "", fmt.Errorf("%q has no store %.300q with a changelog; choose from %q", app.ID, name, names)
}

// unloggedStores needs the application's description. A table whose source is its
// changelog has one under another name.
func unloggedStores(app *inspect.Application, sub topology.Subtopology) (stores []string) {
	if app.Description == nil {
		return nil
	}
	for _, described := range app.Description.Subtopologies {
		if described.ID != sub.ID {
			continue
		}
		for store, source := range storeSources(described) {
			if changelogs := topology.Names(sub.Changelogs); !slices.Contains(changelogs, changelogName(app.ID, store)) && !slices.Contains(changelogs, source) {
				stores = append(stores, store)
			}
		}
	}
	return sortedSet(stores)
}
