package metadata

import (
	"fmt"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// format is the first byte of an encoded batch or snapshot. CBOR follows.
const format = 1

func encode[T []Record | snapshot](value T) []byte {
	return append([]byte{format}, codec.Encode(value)...)
}

func decode[T []Record | snapshot](what string, data []byte) (value T, err error) {
	if len(data) == 0 {
		return value, fmt.Errorf("the metadata %s is empty", what)
	}
	if data[0] != format {
		return value, fmt.Errorf("the metadata %s has format %d but this build reads %d; run a newer Millrace", what, data[0], format)
	}
	if err := codec.DecodeInto(data[1:], &value); err != nil {
		return value, fmt.Errorf("the metadata %s is damaged: %w", what, err)
	}
	return value, nil
}

// EncodeRecords returns the stored form of a batch. It carries no checksum.
func EncodeRecords(records []Record) []byte { return encode(records) }

// DecodeRecords reads what EncodeRecords wrote, and does not keep data.
func DecodeRecords(data []byte) ([]Record, error) { return decode[[]Record]("batch", data) }

// snapshot is the shortest log that builds an image.
type snapshot struct {
	Offset  protocol.Offset `cbor:"1,keyasint"`
	Records []Record        `cbor:"2,keyasint"`
}

// EncodeSnapshot returns the stored form of the image; equal images give equal
// bytes. It carries no checksum.
func (m *Image) EncodeSnapshot() []byte {
	records := make([]Record, 0, 2+m.features.Len()+m.BrokerCount()+2*m.TopicCount()+m.partitions)
	if m.version > Version1 {
		// First, so that an older build stops here and not at what it would misread.
		records = append(records, Record{ClusterVersion: &m.version})
	}
	records = append(records, Record{ClusterID: &m.ClusterID}, Record{NextProducerID: &m.NextProducerID})
	if m.Identity.Secret != nil {
		records = append(records, Record{Identity: &m.Identity})
	}
	if m.ProducerIDFloor > 0 {
		records = append(records, Record{ProducerIDFloor: &m.ProducerIDFloor})
	}
	if m.Migration != nil {
		records = append(records, Record{Migration: m.Migration})
	}
	settings := func(r Resource) {
		if overrides := m.Overrides(r); len(overrides) > 0 {
			records = append(records, Record{Settings: &SettingsRecord{r, overrides}})
		}
	}
	for f := range m.Features() {
		records = append(records, Record{Feature: &f})
	}
	for b := range m.Brokers() {
		records = append(records, Record{Broker: b})
	}
	for d := range m.Drains() {
		records = append(records, Record{Drain: d})
	}
	for t := range m.Topics() {
		records = append(records, Record{Topic: &TopicRecord{t.ID, t.Name, t.Widens}})
		settings(Resource{TopicResource, t.Name})
		if t.DefaultMinISR > 0 {
			records = append(records, Record{DefaultMinISR: &DefaultMinISR{t.ID, t.DefaultMinISR}})
		}
		if t.Copy.Phase != Native {
			records = append(records, Record{Copy: &CopyRecord{t.ID, t.Copy}})
		}
		for i, p := range t.Partitions {
			records = append(records, Record{Partition: &PartitionRecord{t.ID, int32(i), p}})
		}
	}
	for _, name := range m.brokerSettings.Keys() {
		settings(Resource{BrokerResource, name})
	}
	for _, name := range m.groupSettings.Keys() {
		settings(Resource{GroupResource, name})
	}
	for _, name := range m.subscriptions.Keys() {
		settings(Resource{SubscriptionResource, name})
	}
	for a := range m.ACLs() {
		records = append(records, Record{ACL: &a})
	}
	for c := range m.Credentials() {
		records = append(records, Record{Credential: c})
	}
	for q := range m.Quotas() {
		records = append(records, Record{Quota: &q})
	}
	for _, node := range m.withheld.Keys() {
		records = append(records, Record{Vote: &Vote{node, true}})
	}
	return encode(snapshot{m.Offset, records})
}

// DecodeSnapshot reads what EncodeSnapshot wrote, and does not keep data.
func DecodeSnapshot(data []byte) (*Image, error) {
	s, err := decode[snapshot]("snapshot", data)
	if err != nil {
		return nil, err
	}
	b, err := Empty().build(s.Records)
	if err != nil {
		return nil, fmt.Errorf("in the snapshot at offset %d: %w", s.Offset, err)
	}
	b.Offset = s.Offset
	return b.Image, nil
}
