package telemetry

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/metrics"
)

// Limits on what is kept. A value past any of them is dropped and counted.
const (
	maxSeries         = 20_000
	maxSeriesOfClient = 2_000
	maxSeriesBytes    = 512
	// missedPushes is how many a client may miss before its values go.
	missedPushes = 3
)

// Store has the latest values that each client has pushed to this node.
type Store struct {
	mu      sync.Mutex
	clients map[string]pushed
	series  int
	dropped int64
	swept   time.Time
}

type pushed struct {
	// Each key is a family's name, and then labels' names and values, joined by NULs.
	values  map[string]float64
	expires time.Time
}

// Values collects one push.
type Values struct {
	ClientID, InstanceID string

	values  map[string]float64
	dropped int64
}

// Add keeps a point under a name that Prometheus accepts.
func (v *Values) Add(p *Point) {
	size := len(p.Name) + len(v.ClientID)
	for _, l := range p.Labels {
		size += len(l.Key) + len(l.Value)
	}
	if size > maxSeriesBytes || len(v.values) >= maxSeriesOfClient {
		v.dropped++
		return
	}
	text := func(s string) string { return strings.ReplaceAll(s, "\x00", "") }
	labels := map[string]string{}
	for _, l := range p.Labels {
		if name := strings.TrimLeft(identifier(string(l.Key)), "_0123456789"); name != "" {
			labels[name] = text(string(l.Value))
		}
	}
	labels["client_id"], labels["client_instance_id"] = text(v.ClientID), v.InstanceID
	key := []string{"millrace_client_" + identifier(strings.TrimPrefix(string(p.Name), "org.apache.kafka."))}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		key = append(key, name, labels[name])
	}
	if v.values == nil {
		v.values = map[string]float64{}
	}
	v.values[strings.Join(key, "\x00")] = p.Value
}

func identifier(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, name)
}

// Put replaces a client's values. Its next push is due after interval.
func (s *Store) Put(v *Values, now time.Time, interval time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweep(now)
	s.series -= len(s.clients[v.InstanceID].values)
	delete(s.clients, v.InstanceID)
	if s.dropped += v.dropped; s.series+len(v.values) > maxSeries {
		s.dropped += int64(len(v.values))
	} else if len(v.values) > 0 {
		if s.clients == nil {
			s.clients = map[string]pushed{}
		}
		s.clients[v.InstanceID], s.series = pushed{v.values, now.Add(missedPushes * interval)}, s.series+len(v.values)
	}
}

func (s *Store) sweep(now time.Time) {
	if now.Sub(s.swept) < time.Second {
		return
	}
	s.swept = now
	for id, p := range s.clients {
		if now.After(p.expires) {
			s.series -= len(p.values)
			delete(s.clients, id)
		}
	}
}

// Write adds the values to a scrape.
func (s *Store) Write(page *metrics.Page, now time.Time) {
	s.mu.Lock()
	s.sweep(now)
	clients, dropped := slices.Collect(maps.Values(s.clients)), s.dropped
	s.mu.Unlock()

	page.Counter("millrace_telemetry_dropped_values_total", "Pushed values that were past a limit on series.")(float64(dropped))
	values, families := map[string]float64{}, map[string]metrics.Family{}
	for _, p := range clients {
		maps.Copy(values, p.values)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		parts := strings.Split(key, "\x00")
		if families[parts[0]] == nil {
			families[parts[0]] = page.Gauge(parts[0], "As a client last pushed it.")
		}
		families[parts[0]](values[key], parts[1:]...)
	}
}
