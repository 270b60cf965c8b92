package api

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/metrics"
)

// Meter starts counting the requests that come over connections. Call it after the
// last Add and before serving.
func (s *Server) Meter() (apis []metrics.API) {
	private := map[int16]string{peer.EnvelopeKey: "MillraceEnvelope", peer.RaftKey: "MillraceRaft", inspect.Key: "MillraceInspect"}
	for _, key := range slices.Sorted(maps.Keys(s.routes)) {
		api := metrics.API{Name: kmsg.NameForKey(key), Requests: new(metrics.Requests)}
		if name, found := private[key]; found {
			api.Name = name
		}
		s.routes[key].meter, apis = api.Requests, append(apis, api)
	}
	return apis
}
