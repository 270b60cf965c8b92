package protocol

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Millrace's own tagged fields. A reader that does not know one skips it.
const (
	// Of BrokerRegistration.
	predecessorTag = 10000
	doubtsTag      = 10001

	// TransactionalIDTag, of a marker in WriteTxnMarkers, names the id whose coordinator
	// sent it.
	TransactionalIDTag = 10000
)

// RegistrationTags is what a broker adds to Kafka's BrokerRegistration.
type RegistrationTags struct {
	// Predecessor is the incarnation that last used the data directory, or zero.
	Predecessor UUID
	// Checked says that the broker has compared its directory with its inventory. If it
	// then Vouches, its replicas hold all that they ever acknowledged, however it stopped,
	// but for those of the topics in Doubts.
	Checked, Vouches bool
	Doubts           []UUID
}

// AddTo puts the tags in a request.
func (t RegistrationTags) AddTo(req *kmsg.BrokerRegistrationRequest) {
	if !t.Predecessor.IsZero() {
		req.UnknownTags.Set(predecessorTag, t.Predecessor[:])
	}
	if !t.Checked {
		return
	}
	value := []byte{0}
	if t.Vouches {
		value[0] = 1
		for _, id := range t.Doubts {
			value = append(value, id[:]...)
		}
	}
	req.UnknownTags.Set(doubtsTag, value)
}

// RegistrationTagsOf is the inverse of AddTo. It skips a tag of the wrong size.
func RegistrationTagsOf(req *kmsg.BrokerRegistrationRequest) (t RegistrationTags) {
	const size = len(UUID{})
	req.UnknownTags.Each(func(tag uint32, value []byte) {
		switch {
		case tag == predecessorTag && len(value) == size:
			t.Predecessor = UUID(value)
		case tag == doubtsTag && len(value)%size == 1:
			t.Checked, t.Vouches = true, value[0] == 1
			for id := range slices.Chunk(value[1:], size) {
				t.Doubts = append(t.Doubts, UUID(id))
			}
		}
	})
	return t
}
