package metrics

import (
	"io"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

// Page is the answer to one scrape.
type Page struct{ families []*dto.MetricFamily }

// WriteText writes the families that have samples, in Prometheus's text format.
func (p *Page) WriteText(w io.Writer) error {
	for _, f := range p.families {
		if len(f.Metric) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(w, f); err != nil {
			return err
		}
	}
	return nil
}

// Names returns the families that were begun, with or without samples.
func (p *Page) Names() (names []string) {
	for _, f := range p.families {
		names = append(names, f.GetName())
	}
	return names
}

// Family adds a sample, with labels as pairs of name and value. The samples of
// several families may be added in any order.
type Family func(value float64, labels ...string)

// Gauge begins a family of values that rise and fall.
func (p *Page) Gauge(name, help string) Family {
	f := p.family(name, help, dto.MetricType_GAUGE)
	return func(value float64, labels ...string) { sample(f, labels...).Gauge = &dto.Gauge{Value: &value} }
}

// Counter begins a family of values that only rise.
func (p *Page) Counter(name, help string) Family {
	f := p.family(name, help, dto.MetricType_COUNTER)
	return func(value float64, labels ...string) { sample(f, labels...).Counter = &dto.Counter{Value: &value} }
}

func (p *Page) family(name, help string, kind dto.MetricType) *dto.MetricFamily {
	f := &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
	p.families = append(p.families, f)
	return f
}

func sample(f *dto.MetricFamily, labels ...string) *dto.Metric {
	m := &dto.Metric{}
	for i := 0; i < len(labels); i += 2 {
		// A group's id may be any bytes, and one that is not UTF-8 would fail the scrape.
		m.Label = append(m.Label, &dto.LabelPair{Name: new(labels[i]), Value: new(strings.ToValidUTF8(labels[i+1], "\ufffd"))})
	}
	f.Metric = append(f.Metric, m)
	return m
}

// Requests adds the families of the APIs that have been called.
func (p *Page) Requests(apis []API) {
	durations := p.family("millrace_request_duration_seconds",
		"The time from reading a request to having its answer, with any wait that it asks for.", dto.MetricType_HISTOGRAM)
	requests := p.Counter("millrace_requests_total", "Requests answered.")
	received := p.Counter("millrace_request_bytes_total", "Bytes of requests received.")
	sent := p.Counter("millrace_response_bytes_total", "Bytes of responses sent.")
	for _, api := range apis {
		if api.received.Load() == 0 {
			continue
		}
		var count uint64
		h := &dto.Histogram{SampleCount: &count, SampleSum: new(time.Duration(api.nanos.Load()).Seconds())}
		for i := range api.buckets {
			if count += uint64(api.buckets[i].Load()); i < len(bounds) {
				h.Bucket = append(h.Bucket, &dto.Bucket{UpperBound: new(bounds[i].Seconds()), CumulativeCount: new(count)})
			}
		}
		sample(durations, "api", api.Name).Histogram = h
		requests(float64(count), "api", api.Name)
		received(float64(api.received.Load()), "api", api.Name)
		sent(float64(api.sent.Load()), "api", api.Name)
	}
}
