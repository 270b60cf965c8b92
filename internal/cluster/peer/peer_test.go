package peer_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestACallIsTheSameLocalOrRemote(t *testing.T) {
	withNodes(t, func(t *testing.T, w *world) {
		alice := auth.Caller{Principal: "User:alice", Host: "10.0.0.1"}
		for _, target := range []int32{1, 2} {
			for version, want := range map[int16]int16{0: newestVersion, 3: 3} {
				for ctx, caller := range map[context.Context]auth.Caller{t.Context(): auth.Self, peer.WithCaller(t.Context(), alice): alice} {
					w.handle(target, func(ctx context.Context, got auth.Caller, req kmsg.Request) kmsg.Response {
						if got != caller || req.GetVersion() != want || !peer.Forwarded(ctx) {
							t.Errorf("node %d got v%d from %+v, want v%d from %+v", target, req.GetVersion(), got, want, caller)
						}
						return created(req, nil)
					})
					req := creation(version)
					resp, err := w.nodes[1].Broker(ctx, target, req)
					if err != nil || resp.(*kmsg.CreateTopicsResponse).Topics[0].Topic != "orders" || req.Version != version {
						t.Fatalf("got %+v, %v; the request is now v%d", resp, err, req.Version)
					}
				}
			}
		}
		if dials := w.dials.Load(); dials != 1 {
			t.Fatalf("%d dials for calls one after another", dials)
		}
	})
}

func TestACallThatWaitsStallsNoOther(t *testing.T) {
	withNodes(t, func(t *testing.T, w *world) {
		w.handle(2, hang)
		done := make(chan error)
		go func() {
			_, err := w.nodes[1].Broker(t.Context(), 2, creation(0))
			done <- err
		}()
		synctest.Wait()
		w.handle(2, succeed)
		began := time.Now()
		if _, err := w.nodes[1].Broker(t.Context(), 2, creation(0)); err != nil || time.Since(began) != 0 {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
		if err := <-done; !errors.Is(err, kerr.RequestTimedOut) || time.Since(began) != time.Minute {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestARestartedNodeCostsNoFailedCall(t *testing.T) {
	withNodes(t, func(t *testing.T, w *world) {
		call := func() error {
			synctest.Wait()
			_, err := w.nodes[1].Broker(t.Context(), 2, creation(0))
			return err
		}
		first := call()
		w.kill(2)
		w.start(2)
		if err := errors.Join(first, call()); err != nil {
			t.Fatal(err)
		}
		if w.kill(2); !errors.Is(call(), kerr.NetworkException) {
			t.Fatalf("a dead node gives %v", call())
		}
	})
}

func TestFailuresToDeliverHaveCodes(t *testing.T) {
	withNodes(t, func(t *testing.T, w *world) {
		r := w.nodes[1]
		if _, err := r.Broker(t.Context(), 9, creation(0)); !errors.Is(err, kerr.BrokerNotAvailable) {
			t.Errorf("an unknown broker gives %v", err)
		}
		if _, err := r.Broker(t.Context(), 2, kmsg.NewPtrMetadataRequest()); !errors.Is(err, kerr.UnsupportedVersion) {
			t.Errorf("an unknown API gives %v", err)
		}
		if _, err := r.Coordinator(t.Context(), peer.Transaction, "id", creation(0)); !errors.Is(err, kerr.CoordinatorNotAvailable) {
			t.Errorf("a missing topic gives %v", err)
		}
	})
}

func TestCoordinatorIsTheLeaderOfTheKeysPartition(t *testing.T) {
	withNodes(t, func(t *testing.T, w *world) {
		id := protocol.NewUUID()
		records := []metadata.Record{{Topic: &metadata.TopicRecord{ID: id, Name: protocol.OffsetsTopic}}}
		for index, leader := range []int32{3, -1} {
			records = append(records, metadata.Record{Partition: &metadata.PartitionRecord{
				TopicID: id, Index: int32(index), State: &metadata.Partition{Replicas: []int32{3}, Leader: leader},
			}})
		}
		w.apply(records...)
		w.handle(1, hang)
		w.handle(2, hang)
		// "b" hashes to partition 0 of two, and "a" to partition 1.
		if _, err := w.nodes[1].Coordinator(t.Context(), peer.Group, "b", creation(0)); err != nil {
			t.Error(err)
		}
		if _, err := w.nodes[1].Coordinator(t.Context(), peer.Group, "a", creation(0)); !errors.Is(err, kerr.CoordinatorNotAvailable) {
			t.Errorf("a leaderless partition gives %v", err)
		}
	})
}

func TestControllerIsFollowedThroughFailovers(t *testing.T) {
	deposed := func(_ context.Context, _ auth.Caller, req kmsg.Request) kmsg.Response {
		return created(req, kerr.NotController)
	}
	for name, fault := range map[string]func(*world){
		"none":    func(w *world) { w.elect(-1) },
		"dead":    func(w *world) { w.kill(2) },
		"hung":    func(w *world) { w.handle(2, hang) },
		"deposed": func(w *world) { w.handle(2, deposed) },
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, func(t *testing.T, w *world) {
				w.elect(2)
				fault(w)
				if _, err := w.nodes[1].Controller(t.Context(), creation(0)); !errors.Is(err, kerr.RequestTimedOut) {
					t.Fatalf("with no successor: %v", err)
				}
				began := time.Now()
				time.AfterFunc(7*time.Second, func() { w.elect(3) })
				resp, err := w.nodes[1].Controller(t.Context(), creation(0))
				if err != nil || resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode != 0 || time.Since(began) != 7*time.Second {
					t.Fatalf("after %s: %+v, %v", time.Since(began), resp, err)
				}
			})
		})
	}
}

func TestAWriteReturnsOnceTheLocalImageHasIt(t *testing.T) {
	for _, controller := range []int32{1, 2} {
		withNodes(t, func(t *testing.T, w *world) {
			w.elect(controller)
			w.committed.Store(int64(w.Image().Offset + 1))
			began := time.Now()
			channel := w.nodes[1].Channel()
			defer channel.Close()
			if _, err := channel.Call(t.Context(), creation(0)); err != nil || time.Since(began) != 0 {
				t.Fatalf("a channel waited %s: %v", time.Since(began), err)
			}
			time.AfterFunc(time.Second, func() { w.apply(metadata.Record{NextProducerID: new(int64(1000))}) })
			if _, err := w.nodes[1].Controller(t.Context(), creation(0)); err != nil || time.Since(began) != time.Second {
				t.Fatalf("after %s: %v", time.Since(began), err)
			}
		})
	}
}

// answerWith calls something that sends these bytes and hangs up.
func answerWith(t *testing.T, reply []byte) (err error) {
	withNodes(t, func(t *testing.T, w *world) {
		listener, failed := w.fabric.Host("other").Listen("other:1")
		if failed != nil {
			t.Fatal(failed)
		}
		go func() {
			socket, _ := listener.Accept()
			_, _ = io.ReadFull(socket, make([]byte, 1))
			_, _ = socket.Write(reply)
			_ = socket.Close()
		}()
		conn, failed := peer.Connect(t.Context(), w.fabric.Host("node1"), "other:1")
		if failed != nil {
			t.Fatal(failed)
		}
		defer conn.Close()
		_, err = conn.Call(t.Context(), &peer.Envelope{})
	})
	return err
}

func TestAnotherServiceIsNotTakenForANode(t *testing.T) {
	for reply, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n":     "something other than an answer",
		"\x7f\x00\x00\x00\x00\x00\x00\x01":     "the limit is",
		"\x00\x00\x00\x05\x00\x00\x00\x01\x00": "not contain enough data",
	} {
		if err := answerWith(t, []byte(reply)); !errors.Is(err, kerr.NetworkException) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", reply, err)
		}
	}
}

func FuzzEnvelopeAndReceipt(f *testing.F) {
	f.Add((&peer.Envelope{}).AppendTo(nil))
	f.Add(peer.Refuse(kerr.NotController).AppendTo(nil))
	type message interface {
		ReadFrom([]byte) error
		AppendTo([]byte) []byte
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, m := range []message{&peer.Envelope{}, &peer.Receipt{}} {
			if m.ReadFrom(data) != nil {
				continue
			}
			encoded := m.AppendTo(nil)
			if err := m.ReadFrom(encoded); err != nil || string(m.AppendTo(nil)) != string(encoded) {
				t.Fatalf("a %T does not survive a round trip: %v", m, err)
			}
		}
	})
}
