package config

import (
	"math"
	"testing"
)

func TestOnlyADeliberateSettingOptsOutOfSyncing(t *testing.T) {
	for name, c := range map[string]struct {
		broker, topic map[string]string
		want          int64
	}{
		"nothing":                   {want: 1},
		"a topic's delay":           {topic: map[string]string{"flush.ms": "1000"}, want: math.MaxInt64},
		"a broker's delay":          {broker: map[string]string{"log.flush.interval.ms": "1000"}, want: math.MaxInt64},
		"no delay":                  {topic: map[string]string{"flush.ms": "0"}, want: 1},
		"the scheduler's interval":  {broker: map[string]string{"log.flush.scheduler.interval.ms": "2000"}, want: 1},
		"a delay and a count":       {topic: map[string]string{"flush.ms": "1000", "flush.messages": "1"}, want: 1},
		"a topic that opts back in": {map[string]string{SyncSetting: SyncValue(false)}, map[string]string{"flush.messages": "1"}, 1},
	} {
		if got := FlushMessages.Get((*Values)(nil).With(Static, c.broker).With(TopicOverride, c.topic)); got != c.want {
			t.Errorf("with %s, flush.messages is %d, want %d", name, got, c.want)
		}
	}
}
