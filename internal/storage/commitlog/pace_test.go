package commitlog

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestCompactionPausesOnlyBesideWriters(t *testing.T) {
	for quiet, pauses := range map[time.Duration]time.Duration{0: 8, time.Second: 0} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, func(c *Config) { c.Compact = true })
			for _, key := range []string{"a", "b", "c", "d"} {
				f.add(plain(key + "=" + strings.Repeat("x", paceStep)))
			}
			f.seal()
			time.Sleep(quiet)
			began := time.Now()
			f.compact()
			equal(t, "the time that two readings took", time.Since(began), pauses*pacePause)
		})
	}
}
