package quorum_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 12, "how many seeds the simulation runs")

// The seed fixes the faults, though not the order of goroutines or Raft's timeouts.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withCluster(t, 3+2*int32(seed%2), func(t *testing.T, c *cluster) { simulate(t, c, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func simulate(t *testing.T, c *cluster, random *rand.Rand) {
	whole := ""
	for _, m := range c.machines {
		whole += m.name + " "
	}
	whole += "(" + c.add(int32(len(c.machines)+1)).name + ")"
	pick := func() *machine { return c.machines[random.IntN(len(c.machines))] }
	for _, m := range c.machines {
		m.start()
	}
	for range 2 {
		for range 40 {
			switch m := pick(); random.IntN(12) {
			case 0:
				m.crash(random.Uint64())
			case 1:
				if leader := c.newest(); leader != nil {
					leader.crash(random.Uint64())
				}
			case 2:
				c.fabric.Cut(m.name, pick().name)
			case 3:
				m.isolate()
			case 4:
				c.fabric.Delay(m.name, pick().name, time.Duration(random.IntN(400))*time.Millisecond)
			case 5, 6:
				c.fabric.Heal()
			default:
				if m.process == nil {
					m.start()
				}
			}
			for _, m := range c.running() {
				for n := random.IntN(4); n > 0 && m.leading() > 0; n-- {
					_, _ = m.tryWrite(time.Duration(random.IntN(200)) * time.Millisecond)
				}
			}
			time.Sleep(time.Duration(random.IntN(1<<random.IntN(12))) * time.Millisecond)
		}
		c.fabric.Heal()
		c.start()
		time.Sleep(5 * time.Second)
		c.expectMembers(whole)
		c.write(1)
		c.converge()
		// A quorum survives the loss of one directory at a time.
		pick().wipe()
	}
	t.Logf("%d of %d writes were acknowledged", len(c.acked), c.writes)
}
