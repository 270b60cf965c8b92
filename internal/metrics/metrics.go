// Package metrics counts requests and writes Prometheus's text format. It has no
// registry: everything else is read from its owner when a scrape asks.
package metrics

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// bounds are the upper ends of the latency buckets. The last has none.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 5 * time.Second, 30 * time.Second,
}

// Requests counts the requests of one API, without a lock or an allocation. A nil
// one counts nothing, and does not read the clock.
type Requests struct {
	received, sent, nanos atomic.Int64
	buckets               [len(bounds) + 1]atomic.Int64
}

// Begin notes a request of a size, and returns the time to give to End.
func (r *Requests) Begin(bytes int) (began time.Time) {
	if r == nil {
		return began
	}
	r.received.Add(int64(bytes))
	return time.Now()
}

// End notes that a request's answer is ready.
func (r *Requests) End(began time.Time, bytes int64) {
	if r == nil {
		return
	}
	took, bucket := time.Since(began), 0
	for bucket < len(bounds) && took > bounds[bucket] {
		bucket++
	}
	r.buckets[bucket].Add(1)
	r.nanos.Add(int64(took))
	r.sent.Add(bytes)
}

// API is a named counter of requests.
type API struct {
	Name string
	*Requests
}

// Page is the answer to one scrape.
type Page struct{ text []byte }

// Bytes returns what has been written.
func (p *Page) Bytes() []byte { return p.text }

// Family adds a sample, with labels as pairs of name and value, to the family that
// was begun last.
type Family func(value float64, labels ...string)

// Gauge begins a family of values that rise and fall.
func (p *Page) Gauge(name, help string) Family { return p.family(name, "gauge", help) }

// Counter begins a family of values that only rise.
func (p *Page) Counter(name, help string) Family { return p.family(name, "counter", help) }

func (p *Page) family(name, kind, help string) Family {
	p.text = append(p.text, "# HELP "+name+" "+help+"\n# TYPE "+name+" "+kind+"\n"...)
	return func(value float64, labels ...string) { p.sample(name, value, labels...) }
}

func (p *Page) sample(name string, value float64, labels ...string) {
	p.text = append(p.text, name...)
	separator := "{"
	for i := 0; i < len(labels); i += 2 {
		p.text = append(p.text, separator+labels[i]+`="`...)
		// Ranging replaces bytes that are not UTF-8, which would fail the scrape.
		for _, c := range labels[i+1] {
			if at := strings.IndexRune("\\\"\n", c); at >= 0 {
				p.text = append(p.text, '\\', `\"n`[at])
			} else {
				p.text = append(p.text, string(c)...)
			}
		}
		p.text, separator = append(p.text, '"'), ","
	}
	if len(labels) > 0 {
		p.text = append(p.text, '}')
	}
	p.text = append(strconv.AppendFloat(append(p.text, ' '), value, 'f', -1, 64), '\n')
}

// Requests writes the families of the APIs that have been called.
func (p *Page) Requests(apis []API) {
	const duration = "millrace_request_duration_seconds"
	p.family(duration, "histogram", "The time from reading a request to having its answer, with any wait that it asks for.")
	var called []API
	var counts []float64
	for _, api := range apis {
		if api.received.Load() == 0 {
			continue
		}
		count := 0.0
		for i := range api.buckets {
			bound := "+Inf"
			if i < len(bounds) {
				bound = strconv.FormatFloat(bounds[i].Seconds(), 'f', -1, 64)
			}
			count += float64(api.buckets[i].Load())
			p.sample(duration+"_bucket", count, "api", api.Name, "le", bound)
		}
		p.sample(duration+"_sum", time.Duration(api.nanos.Load()).Seconds(), "api", api.Name)
		p.sample(duration+"_count", count, "api", api.Name)
		called, counts = append(called, api), append(counts, count)
	}
	requests := p.Counter("millrace_requests_total", "Requests answered.")
	for i, api := range called {
		requests(counts[i], "api", api.Name)
	}
	received := p.Counter("millrace_request_bytes_total", "Bytes of requests received.")
	for _, api := range called {
		received(float64(api.received.Load()), "api", api.Name)
	}
	sent := p.Counter("millrace_response_bytes_total", "Bytes of responses sent.")
	for _, api := range called {
		sent(float64(api.sent.Load()), "api", api.Name)
	}
}
