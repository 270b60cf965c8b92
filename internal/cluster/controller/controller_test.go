package controller

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// memoryLog commits each proposal at once, unless it is stalled.
type memoryLog struct {
	mu       sync.Mutex
	image    *metadata.Image
	replaced chan struct{}
	stalled  bool
	waiting  []metadata.Record
}

func (l *memoryLog) Propose(_ protocol.LeaderEpoch, records []metadata.Record) error {
	l.update(func() { l.waiting = append(l.waiting, records...) })
	return nil
}

func (l *memoryLog) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change(); l.stalled {
		return
	}
	image, _, err := l.image.Apply(l.waiting)
	if err != nil {
		panic(err)
	}
	close(l.replaced)
	l.image, l.waiting, l.replaced = image, nil, make(chan struct{})
}

func (l *memoryLog) Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error) {
	for {
		l.mu.Lock()
		image, replaced := l.image, l.replaced
		l.mu.Unlock()
		if ready(image) {
			return image, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

type fixture struct {
	*Controller
	t   *testing.T
	log *memoryLog
}

// inTerm runs a test on an active controller that broker 1 has joined.
func inTerm(t *testing.T, voters int, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		o := testOptions(nil)
		o.Voters, o.Logger = voters, slog.New(slog.DiscardHandler)
		log := &memoryLog{image: metadata.Empty(), replaced: make(chan struct{})}
		f := fixture{New(log, o), t, log}
		defer f.Close()
		f.Lead(1, log.image)
		f.join(1)
		test(t, f)
	})
}

func (f fixture) committed() *metadata.Image {
	synctest.Wait()
	image, _ := f.log.Await(f.t.Context(), func(*metadata.Image) bool { return true })
	return image
}

func (f fixture) join(id int32) {
	epoch, err := f.Register(f.t.Context(), registrationOf(id, 1))
	if err == nil {
		_, err = f.Heartbeat(f.t.Context(), &kmsg.BrokerHeartbeatRequest{BrokerID: id, BrokerEpoch: epoch, CurrentMetadataOffset: epoch})
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

// create starts a request, and returns where its outcome will be.
func (f fixture) create(topic string) chan Created {
	outcome := make(chan Created, 1)
	go func() {
		results, err := f.CreateTopics(f.t.Context(), []kmsg.CreateTopicsRequestTopic{DefaultTopic(topic)}, false)
		outcome <- append(results, Created{Err: err})[0]
	}()
	synctest.Wait()
	return outcome
}

func TestTheFirstTermFoundsTheCluster(t *testing.T) {
	inTerm(t, 1, func(t *testing.T, f fixture) {
		image := f.committed()
		if image.ClusterID != testClusterID || image.Feature(metadata.TransactionVersion) != 2 || !image.Broker(1).Active() {
			t.Errorf("the image is %+v", image)
		}
		f.Lead(2, image)
		if again := f.committed(); again.Offset != image.Offset {
			t.Errorf("the next term wrote up to %d, from %d", again.Offset, image.Offset)
		}
	})
}

func TestAnswersWaitForAllThatTheySaw(t *testing.T) {
	inTerm(t, 1, func(t *testing.T, f fixture) {
		f.log.update(func() { f.log.stalled = true })
		first, second := f.create("t"), f.create("t")
		if len(first)+len(second) > 0 {
			t.Fatal("a request was answered before the topic committed")
		}
		f.log.update(func() { f.log.stalled = false })
		if a, b := <-first, <-second; a.Err != nil || !errors.Is(b.Err, kerr.TopicAlreadyExists) {
			t.Errorf("the outcomes are %v and %v", a.Err, b.Err)
		}
	})
}

func TestADeposedControllerDiscardsWhatDidNotCommit(t *testing.T) {
	inTerm(t, 1, func(t *testing.T, f fixture) {
		f.log.update(func() { f.log.stalled = true })
		waiting := f.create("t")
		f.Resign()
		// A successor fills the same offsets with other records.
		f.log.update(func() {
			f.log.stalled = false
			for i := range f.log.waiting {
				f.log.waiting[i] = metadata.Record{NextProducerID: new(int64(i))}
			}
		})
		for _, outcome := range []Created{<-waiting, <-f.create("u")} {
			if !errors.Is(outcome.Err, kerr.NotController) {
				t.Errorf("a deposed controller answered %+v", outcome)
			}
		}
		f.Lead(3, f.committed())
		if err := (<-f.create("t")).Err; err != nil {
			t.Errorf("the lost topic could not be created again: %v", err)
		}
	})
}

func TestAHeartbeatThatTimesOutStillRenews(t *testing.T) {
	inTerm(t, 1, func(t *testing.T, f fixture) {
		beat := &kmsg.BrokerHeartbeatRequest{BrokerID: 1, BrokerEpoch: f.committed().Broker(1).Epoch}
		f.log.update(func() { f.log.stalled = true })
		f.create("t")
		for range 4 {
			ctx, cancel := context.WithTimeout(t.Context(), testSession/2)
			if _, err := f.Heartbeat(ctx, beat); !errors.Is(err, kerr.RequestTimedOut) {
				t.Errorf("a heartbeat behind a stalled log gave %v", err)
			}
			cancel()
		}
		f.log.update(func() { f.log.stalled = false })
		time.Sleep(testSession/2 - time.Millisecond)
		if f.committed().Broker(1).Fenced {
			t.Error("the broker was fenced within a session of its last heartbeat")
		}
		time.Sleep(time.Millisecond)
		if !f.committed().Broker(1).Fenced {
			t.Error("the broker was not fenced when its lease ended")
		}
	})
}

func TestAnUnreachableBrokerIsFencedAtOnce(t *testing.T) {
	inTerm(t, 1, func(t *testing.T, f fixture) {
		f.Unreachable(7)
		f.Unreachable(1)
		if !f.committed().Broker(1).Fenced {
			t.Error("the broker is not fenced")
		}
	})
}

func TestTheFirstTopicWaitsForTheFounders(t *testing.T) {
	inTerm(t, 3, func(t *testing.T, f fixture) {
		start, outcome := time.Now(), f.create("t")
		f.join(2)
		f.join(3)
		if created := <-outcome; created.ReplicationFactor != 3 || time.Since(start) > 0 {
			t.Errorf("after %v the topic is %+v", time.Since(start), created)
		}
	})
	inTerm(t, 3, func(t *testing.T, f fixture) {
		start := time.Now()
		if created := <-f.create("t"); created.ReplicationFactor != 1 || time.Since(start) != founderWait {
			t.Errorf("with voters that are not brokers, after %v the topic is %+v", time.Since(start), created)
		}
	})
}
