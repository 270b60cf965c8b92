package telemetry

import (
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// A push is OpenTelemetry's MetricsData. It is read in place, since its generated
// types would take many times its size in memory. These are the fields that are read.
const (
	dataResourceMetrics = 1

	resourceMetricsResource = 1
	resourceMetricsScopes   = 2
	resourceAttributes      = 1
	scopeMetrics            = 2

	metricName  = 1
	metricGauge = 5
	metricSum   = 7
	dataPoints  = 1

	pointDouble     = 4
	pointInt        = 6
	pointAttributes = 7

	attributeKey   = 1
	attributeValue = 2
	valueString    = 1
)

// maxLabels is how many of a point's labels are read.
const maxLabels = 16

var errMalformed = errors.New("the metrics are not OpenTelemetry's MetricsData")

// Point is one value of a gauge or a sum. It points into the push.
type Point struct {
	Name  []byte
	Value float64
	// Labels has the client's own, and then the point's.
	Labels []Label
}

// Label is an attribute whose value is text.
type Label struct{ Key, Value []byte }

// Label returns a label's value, or nil.
func (p *Point) Label(key string) []byte {
	for _, l := range p.Labels {
		if string(l.Key) == key {
			return l.Value
		}
	}
	return nil
}

// Decode visits each finite value of a push. The point is reused.
func Decode(push []byte, visit func(*Point)) error {
	d := decoder{visit: visit}
	d.each(push, dataResourceMetrics, func(resourceMetrics []byte) {
		d.point.Labels = d.point.Labels[:0]
		d.each(d.last(resourceMetrics, resourceMetricsResource), resourceAttributes, d.addLabel)
		d.each(resourceMetrics, resourceMetricsScopes, func(scope []byte) { d.each(scope, scopeMetrics, d.metric) })
	})
	return d.err
}

type decoder struct {
	visit func(*Point)
	point Point
	err   error
}

func (d *decoder) metric(metric []byte) {
	d.point.Name = d.last(metric, metricName)
	d.each(d.last(metric, metricGauge), dataPoints, d.dataPoint)
	d.each(d.last(metric, metricSum), dataPoints, d.dataPoint)
}

func (d *decoder) dataPoint(point []byte) {
	p, shared := &d.point, len(d.point.Labels)
	p.Value = math.NaN()
	d.fields(point, func(number protowire.Number, kind protowire.Type, value []byte) {
		if kind == protowire.BytesType && number == pointAttributes {
			d.addLabel(value)
		} else if bits, _ := protowire.ConsumeFixed64(value); kind == protowire.Fixed64Type && number == pointDouble {
			p.Value = math.Float64frombits(bits)
		} else if kind == protowire.Fixed64Type && number == pointInt {
			p.Value = float64(int64(bits))
		}
	})
	if d.err == nil && !math.IsNaN(p.Value) && !math.IsInf(p.Value, 0) {
		d.visit(p)
	}
	p.Labels = p.Labels[:shared]
}

func (d *decoder) addLabel(attribute []byte) {
	if value := d.last(d.last(attribute, attributeValue), valueString); value != nil && len(d.point.Labels) < maxLabels {
		d.point.Labels = append(d.point.Labels, Label{d.last(attribute, attributeKey), value})
	}
}

// fields visits a message's fields. A string or message comes without its length.
func (d *decoder) fields(message []byte, visit func(protowire.Number, protowire.Type, []byte)) {
	for len(message) > 0 && d.err == nil {
		number, kind, tagSize := protowire.ConsumeTag(message)
		var value []byte
		size := -1
		switch {
		case tagSize < 0 || kind == protowire.StartGroupType:
		case kind == protowire.BytesType:
			value, size = protowire.ConsumeBytes(message[tagSize:])
		default:
			value, size = message[tagSize:], protowire.ConsumeFieldValue(number, kind, message[tagSize:])
		}
		if size < 0 {
			d.err = errMalformed
			return
		}
		visit(number, kind, value)
		message = message[tagSize+size:]
	}
}

func (d *decoder) each(message []byte, wanted protowire.Number, visit func([]byte)) {
	d.fields(message, func(number protowire.Number, kind protowire.Type, value []byte) {
		if number == wanted && kind == protowire.BytesType {
			visit(value)
		}
	})
}

func (d *decoder) last(message []byte, wanted protowire.Number) (last []byte) {
	d.each(message, wanted, func(value []byte) { last = value })
	return last
}
