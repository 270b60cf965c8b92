package lifecycle

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const ms = time.Millisecond

func TestStateAndEpochAreAlwaysReadable(t *testing.T) {
	withRig(t, func(r *rig) {
		r.expect(NotRunning, -1)
		r.run()
		r.Close()
		r.expect(ShuttingDown, testEpoch)
	})
}

func TestCloseWithoutStartTouchesNoChannel(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Close()
		r.Start(r.self)
		r.expect(ShuttingDown, -1)
		if r.connects.Load() != 0 || r.closes.Load() != 0 || r.Err() != nil {
			r.t.Fatalf("%d connects, %d closes, error %v", r.connects.Load(), r.closes.Load(), r.Err())
		}
	})
}

func TestStartNeedsNoController(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Start(r.self)
		time.Sleep(20 * time.Second)
		r.expect(Starting, -1)
		r.Close()
		r.expect(ShuttingDown, -1)
	})
}

func TestRegistrationSetsTheEpochBeforeAnyHeartbeat(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Start(r.self)
		r.after(0).refuse(kerr.NotController)
		r.Ready()
		second := r.after(0)
		if second.registration().IncarnationID != r.self.Incarnation {
			r.t.Fatal("the retry is of another incarnation")
		}
		second.accept()
		r.expect(Starting, testEpoch)
		if beat := r.after(0).heartbeat(); beat.BrokerEpoch != testEpoch || beat.BrokerID != 7 {
			r.t.Fatalf("heartbeat %+v", beat)
		}
	})
}

func TestEveryFailureIsRetriedWithBackoff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Start(r.self)
		r.after(0).refuse(kerr.DuplicateBrokerRegistration)
		r.afterAbout(100*ms).send(nil, kerr.SaslAuthenticationFailed)
		r.afterAbout(200 * ms).refuse(kerr.UnsupportedVersion)
		r.afterAbout(400*ms).send(&kmsg.MetadataResponse{}, nil)
		r.afterAbout(800*ms).send(&kmsg.BrokerRegistrationResponse{BrokerEpoch: -1}, nil)
		r.afterAbout(1600 * ms) // Never answered.
		r.expectSilence(testTiming.SessionTimeout / 2)
		r.afterAbout(3200 * ms).refuse(kerr.InconsistentClusterID)
		r.afterAbout(6400 * ms).refuse(kerr.InvalidRegistration)
		r.afterAbout(testTiming.SessionTimeout).accept()

		r.after(0).refuse(kerr.NotController)
		r.afterAbout(100 * ms).answer(behind)
		r.after(10 * ms).refuse(kerr.NotController)
		r.afterAbout(100 * ms)
	})
}

func TestTheInitialTimeoutBoundsOnlyRegistration(t *testing.T) {
	withRig(t, func(r *rig) {
		go func() {
			for {
				select {
				case c := <-r.requests:
					c.reply <- reply{resp: &kmsg.BrokerRegistrationResponse{ErrorCode: kerr.DuplicateBrokerRegistration.Code}}
				case <-r.Done():
					return
				}
			}
		}()
		began := time.Now()
		r.Start(r.self)
		err := r.AwaitCaughtUp(r.t.Context())
		if !errors.Is(err, kerr.DuplicateBrokerRegistration) || !strings.Contains(err.Error(), "node.id 7") || time.Since(began) != time.Minute {
			r.t.Fatalf("after %s: %v", time.Since(began), err)
		}
		r.expect(ShuttingDown, -1)
	})
	withRig(t, func(r *rig) {
		r.Start(r.self)
		r.after(0).accept()
		time.Sleep(10 * time.Minute)
		r.expect(Starting, testEpoch)
	})
}

func TestOneStepPerAnswer(t *testing.T) {
	withRig(t, func(r *rig) {
		everything := kmsg.BrokerHeartbeatResponse{IsCaughtUp: true, ShouldShutdown: true}
		r.Start(r.self)
		r.next().accept()
		for _, want := range []State{Recovery, Running, Running} {
			r.next().answer(everything)
			r.expect(want, testEpoch)
		}
		r.Shutdown()
		r.expect(PendingControlledShutdown, testEpoch)
		r.next().answer(everything)
		r.expect(ShuttingDown, testEpoch)
		for _, step := range []string{
			"NOT_RUNNING to STARTING", "STARTING to RECOVERY", "RECOVERY to RUNNING",
			"RUNNING to PENDING_CONTROLLED_SHUTDOWN", "PENDING_CONTROLLED_SHUTDOWN to SHUTTING_DOWN",
		} {
			if strings.Count(r.log.String(), "Transitioning from "+step) != 1 {
				r.t.Errorf("the log should say %s once:\n%s", step, &r.log)
			}
		}
	})
}

func TestShutdownRequests(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		r.Shutdown()
		c := r.after(0)
		if !c.heartbeat().WantShutdown {
			r.t.Fatal("the heartbeat does not ask to shut down")
		}
		c.answer(unfenced)
		r.Shutdown()
		r.expect(PendingControlledShutdown, testEpoch)
		r.after(50 * ms)
	})
	for steps, state := range []State{NotRunning, Starting, Recovery} {
		withRig(t, func(r *rig) {
			if steps > 0 {
				r.Start(r.self)
			}
			if steps > 1 {
				r.next().accept()
				r.next().answer(caughtUp)
			}
			before := r.State()
			if r.Shutdown(); before != state || r.State() != ShuttingDown {
				r.t.Fatalf("a request in %s led to %s", before, r.State())
			}
		})
	}
}

func TestShuttingDownReleasesWaitersAndIgnoresLateAnswers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Start(r.self)
		late := r.next()
		errs := make(chan error, 2)
		go func() { errs <- r.AwaitCaughtUp(r.t.Context()) }()
		go func() { errs <- r.AwaitUnfenced(r.t.Context()) }()
		synctest.Wait()
		r.Shutdown()
		<-r.Done()
		for range 2 {
			if err := <-errs; !errors.Is(err, ErrShutDown) {
				r.t.Fatalf("a waiter got %v", err)
			}
		}
		late.accept()
		r.expectSilence(time.Hour)
		r.expect(ShuttingDown, -1)
	})
}

func TestListenersAndFeaturesAreCopied(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Start(r.self)
		r.self.Listeners[0].Host, r.self.Features[0].MaxSupportedVersion = "elsewhere", 9
		r.next().refuse(kerr.NotController)
		if req := r.next().registration(); req.Listeners[0].Host != "here" || req.Features[0].MaxSupportedVersion != 1 {
			r.t.Fatalf("registration %+v", req)
		}
	})
}

func TestRetryDelaysVaryWithinTwoPercent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		delays := map[time.Duration]bool{}
		for range 200 {
			r.after(testTiming.HeartbeatInterval).refuse(kerr.NotController)
			retry := r.afterAbout(100 * ms)
			delays[retry.waited] = true
			retry.answer(unfenced)
		}
		if len(delays) < 100 {
			r.t.Fatalf("200 retries had only %d different delays", len(delays))
		}
	})
}

func TestShortDelaysIgnoreTheHeartbeatInterval(t *testing.T) {
	for _, interval := range []time.Duration{ms, 4 * time.Second} {
		timing := testTiming
		timing.HeartbeatInterval = interval
		withTiming(t, timing, func(r *rig) {
			r.Start(r.self)
			r.after(0).accept()
			r.after(0).answer(behind)
			r.after(10 * ms).answer(caughtUp)
			r.after(10 * ms).answer(caughtUp)
			r.after(interval).answer(unfenced)
			r.Shutdown()
			r.after(0).answer(unfenced)
			r.after(50 * ms).answer(unfenced)
			r.after(interval)
		})
	}
}

func TestRunningNeverWaitsForAnInterval(t *testing.T) {
	withRig(t, func(r *rig) {
		began := time.Now()
		r.Start(r.self)
		r.next().accept()
		first := r.next()
		first.answer(caughtUp)
		r.Ready()
		second := r.next()
		second.answer(unfenced)
		if err := r.AwaitUnfenced(r.t.Context()); err != nil || time.Since(began) != 0 {
			r.t.Fatalf("after %s: %v", time.Since(began), err)
		}
		if !first.heartbeat().WantFence || second.heartbeat().WantFence {
			r.t.Fatal("WantFence must hold until the broker is ready, and no longer")
		}
	})
}

func TestCallersOnManyGoroutines(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				r.Hurry()
				r.DirectoryFailed(r.self.Directory)
				r.Ready()
				r.Shutdown()
				if r.State() != PendingControlledShutdown || r.Epoch() != testEpoch {
					r.t.Errorf("state %s, epoch %d", r.State(), r.Epoch())
				}
			})
		}
		callers.Wait()
		r.after(0).answer(unfenced)
		last := r.after(0)
		if beat := last.heartbeat(); !beat.WantShutdown || len(beat.OfflineLogDirs) != 1 {
			r.t.Fatalf("heartbeat %+v", beat)
		}
		last.answer(released)
		for range 20 {
			callers.Go(r.Close)
		}
		callers.Wait()
	})
}

func TestClockOffsetAndChannelComeFromOutside(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		r.offset.Store(1234)
		if got := r.after(testTiming.HeartbeatInterval).heartbeat().CurrentMetadataOffset; got != 1234 {
			r.t.Fatalf("reported offset %d", got)
		}
		r.Close()
		r.Close()
		if r.connects.Load() != 1 || r.closes.Load() != 1 {
			r.t.Fatalf("%d connects and %d closes", r.connects.Load(), r.closes.Load())
		}
	})
}

func TestTimingsHaveValuesAndAnUnsetRackIsNull(t *testing.T) {
	for _, key := range []config.Key[time.Duration]{config.BrokerHeartbeatInterval, config.BrokerSessionTimeout, config.InitialRegistrationTimeout} {
		if d := key.Get(nil); d <= 0 || d%ms != 0 {
			t.Errorf("%s defaults to %s", key.Name(), d)
		}
		for _, bad := range []string{"", "1.5", "0"} {
			if _, err := config.NewNode(map[string]string{key.Name(): bad}); err == nil {
				t.Errorf("%s accepts %q", key.Name(), bad)
			}
		}
	}
	for _, rack := range []string{"", "east"} {
		withRig(t, func(r *rig) {
			r.self.Rack = rack
			r.Start(r.self)
			if got := r.next().registration().Rack; (got == nil) != (rack == "") || got != nil && *got != rack {
				r.t.Fatalf("rack %q travels as %v", rack, got)
			}
		})
	}
}

func TestOneRequestInFlight(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		c := r.next()
		r.Hurry()
		r.expectSilence(time.Second)
		c.answer(unfenced)

		c = r.after(0)
		r.Hurry()
		c.refuse(kerr.NotController)

		r.afterAbout(100 * ms).refuse(kerr.NotController)
		r.expectSilence(50 * ms)
		r.Hurry()
		r.after(0).answer(unfenced)
		r.after(testTiming.HeartbeatInterval)
	})
}

func TestFailedDirectories(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		var failed [][16]byte
		for range 2 {
			id := protocol.NewUUID()
			failed = append(failed, id)
			r.DirectoryFailed(id)
			r.after(0).answer(unfenced)
		}
		for range 100 {
			c := r.next()
			if got := c.heartbeat().OfflineLogDirs; !slices.Equal(got, failed) {
				r.t.Fatalf("the heartbeat lists %v, want %v", got, failed)
			}
			c.answer(unfenced)
		}

		earlier := r.next()
		r.DirectoryFailed(protocol.NewUUID())
		earlier.answer(unfenced) // It did not list the third.
		time.Sleep(30*time.Second - 1)
		r.expect(Running, testEpoch)
		time.Sleep(time.Nanosecond)
		if r.expect(ShuttingDown, testEpoch); !strings.Contains(r.Err().Error(), "log.dir.failure.timeout.ms") {
			r.t.Fatal(r.Err())
		}
	})
}

func TestAFencedBrokerKeepsRunningAndNeverRegistersAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run()
		r.next().answer(caughtUp)
		for range 20 {
			c := r.next()
			if beat, ok := c.req.(*kmsg.BrokerHeartbeatRequest); !ok || beat.WantFence {
				r.t.Fatalf("sent %+v", c.req)
			}
			c.refuse(kerr.StaleBrokerEpoch)
			r.expect(Running, testEpoch)
		}
	})
}

func TestControlledShutdownIsBounded(t *testing.T) {
	t.Run("with no controller", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.run()
			began := time.Now()
			r.Shutdown()
			if <-r.Done(); time.Since(began) != testTiming.SessionTimeout/2 || r.Err() == nil {
				r.t.Fatalf("after %s: %v", time.Since(began), r.Err())
			}
		})
	})
	t.Run("with one that never agrees", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.run()
			began := time.Now()
			for r.Shutdown(); r.State() != ShuttingDown; {
				select {
				case c := <-r.requests:
					c.answer(unfenced)
				case <-r.Done():
				}
			}
			if time.Since(began) != 5*time.Minute || r.Err() == nil {
				r.t.Fatalf("after %s: %v", time.Since(began), r.Err())
			}
		})
	})
	t.Run("with heartbeats more than half a session apart", func(t *testing.T) {
		timing := testTiming
		timing.HeartbeatInterval = 8 * time.Second
		withTiming(t, timing, func(r *rig) {
			r.run()
			r.Shutdown()
			r.next().answer(unfenced)
			r.next().answer(unfenced)
			r.after(8 * time.Second).answer(released)
			if r.expect(ShuttingDown, testEpoch); r.Err() != nil {
				r.t.Fatal(r.Err())
			}
		})
	})
}
