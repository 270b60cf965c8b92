package protocol

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const maxTopicNameLength = 249

// CheckTopicName returns INVALID_TOPIC_EXCEPTION for a name that Kafka forbids.
func CheckTopicName(name string) error {
	if name == "" || name == "." || name == ".." {
		return Errorf(kerr.InvalidTopicException, "a topic cannot be named %q; choose another name", name)
	}
	if len(name) > maxTopicNameLength {
		return Errorf(kerr.InvalidTopicException,
			"the topic name has %d characters; shorten it to %d or fewer", len(name), maxTopicNameLength)
	}
	for _, c := range name {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '.', c == '_', c == '-':
		default:
			return Errorf(kerr.InvalidTopicException,
				"topic name %q contains %q; use only ASCII letters, digits, '.', '_' and '-'", name, c)
		}
	}
	return nil
}

// Millis converts Kafka's milliseconds, which reach 2^63-1, to a duration that
// saturates instead of overflowing.
func Millis[N int32 | int64](ms N) time.Duration {
	const limit = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(max(-limit, min(int64(ms), limit))) * time.Millisecond
}
