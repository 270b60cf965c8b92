package transport

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/auth/authtest"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
)

const otherKey = 3

var testLimits = Limits{
	RequestBytes: 16 << 20, ControlRequestBytes: 1 << 20, QueuedBytes: 8 << 20,
	Connections: 100, ConnectionsPerIP: 100, Idle: 10 * time.Minute, Stall: 30 * time.Second,
}

type handlerFunc func(ctx context.Context, payload []byte, out *Response) error

type boundHandler struct {
	ctx    context.Context
	handle handlerFunc
}

func (h boundHandler) Handle(frame []byte, out *Response) error {
	return h.handle(h.ctx, frame[minFrameBytes:], out)
}
func (boundHandler) LoggedIn() bool { return true }
func (boundHandler) Close()         {}

func echo(_ context.Context, payload []byte, out *Response) error {
	out.Buf = append(out.Buf, payload...)
	return nil
}

func serve(t testing.TB, network Network, address string, limits Limits, handle handlerFunc) (*Server, func() net.Conn) {
	listener, err := network.Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	open := func(ctx context.Context, _ Peer) Handler { return boundHandler{ctx, handle} }
	server := Serve(listener, NewBudget(limits), open, slog.New(slog.DiscardHandler))
	t.Cleanup(server.Close)
	return server, func() net.Conn {
		c, err := network.Dial(context.Background(), listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
}

func serveInMemory(t testing.TB, limits Limits, handle handlerFunc) (*Server, func() net.Conn) {
	return serve(t, memnet.New().Host("a"), "a:1", limits, handle)
}

func announce(size int, key uint16) []byte {
	frame := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, uint32(size)), key)
	return append(frame, make([]byte, minFrameBytes-2)...)
}

func request(key uint16, payload string) []byte {
	return append(announce(minFrameBytes+len(payload), key), payload...)
}

func send(c net.Conn, frames ...[]byte) { _, _ = c.Write(bytes.Join(frames, nil)) }

func expect(t testing.TB, c net.Conn, replies ...string) {
	t.Helper()
	for _, want := range replies {
		got := make([]byte, sizeBytes+len(want))
		if _, err := io.ReadFull(c, got); err != nil {
			t.Fatalf("waiting for %.20q: %v", want, err)
		}
		if int(binary.BigEndian.Uint32(got)) != len(want) || string(got[sizeBytes:]) != want {
			t.Fatalf("got %.24q, want %d bytes of %.20q", got, len(want), want)
		}
	}
}

func expectClosed(t *testing.T, c net.Conn, after time.Duration) {
	t.Helper()
	began := time.Now()
	if rest, _ := io.ReadAll(c); len(rest) > 0 || time.Since(began) != after {
		t.Fatalf("closed after %v with %.20q unread; want %v and nothing", time.Since(began), rest, after)
	}
}

func noise(size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return string(b)
}

func TestFramesOfEverySizeArriveWhole(t *testing.T) {
	_, dial := serve(t, TCP{}, "127.0.0.1:0", testLimits, echo)
	var payloads []string
	var frames [][]byte
	for _, size := range []int{0, 1, ownBufferBytes - 15, ownBufferBytes - 14, ownBufferBytes - 13, 100, ordinaryBytes - 10, ordinaryBytes - 9, 7, 9 << 20} {
		payloads = append(payloads, noise(size))
		frames = append(frames, request(produceKey, noise(size)))
	}
	c := dial()
	go send(c, frames...)
	expect(t, c, payloads...)
}

func TestProducesPipelineAndRepliesKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled atomic.Int32
		release := make(chan struct{})
		_, dial := serveInMemory(t, testLimits, func(ctx context.Context, payload []byte, out *Response) error {
			handled.Add(1)
			switch string(payload) {
			case "slow":
				out.Defer(func(out *Response) error {
					<-release
					return echo(ctx, []byte("slow"), out)
				})
				return nil
			case "silent":
				out.Omit()
			}
			return echo(ctx, payload, out)
		})
		c := dial()
		send(c, request(produceKey, "first"), request(produceKey, "slow"), request(produceKey, "silent"),
			request(produceKey, "quick"), request(otherKey, "read"))
		synctest.Wait()
		if n := handled.Load(); n != 4 {
			t.Fatalf("%d requests ran behind a waiting write; want the writes and not the read", n)
		}
		close(release)
		expect(t, c, "first", "slow", "quick", "read")
	})
}

func TestAParkedRequestDoesNotHoldEarlierRepliesAndCloseEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, dial := serveInMemory(t, testLimits, func(ctx context.Context, payload []byte, out *Response) error {
			if string(payload) == "park" {
				<-ctx.Done()
			}
			return echo(ctx, payload, out)
		})
		c := dial()
		send(c, request(produceKey, "write"), request(otherKey, "park"))
		expect(t, c, "write")
		server.Close()
		expect(t, c, "park")
		expectClosed(t, c, 0)
	})
}

func TestBadInputClosesOnlyItsConnection(t *testing.T) {
	for name, bad := range map[string]struct {
		bytes []byte
		after time.Duration
	}{
		"negative size":   {announce(-1, otherKey), 0},
		"no header":       {announce(3, otherKey), 0},
		"too large":       {announce(testLimits.RequestBytes+1, produceKey), 0},
		"large control":   {announce(testLimits.ControlRequestBytes+1, otherKey), 0},
		"HTTP":            {[]byte("GET / HTTP/1.1\r\n\r\n"), 0},
		"handler refuses": {request(produceKey, "refuse"), 0},
		"half a small":    {announce(100, otherKey), testLimits.Stall},
		"half a large":    {announce(1<<20, produceKey), testLimits.Stall},
		"silence":         {nil, testLimits.Idle},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, dial := serveInMemory(t, testLimits, func(ctx context.Context, payload []byte, out *Response) error {
					if _ = echo(ctx, payload, out); string(payload) == "refuse" {
						return errors.New("refused")
					}
					return nil
				})
				c := dial()
				send(c, request(produceKey, "good"), bad.bytes)
				expect(t, c, "good")
				expectClosed(t, c, bad.after)
				other := dial()
				send(other, request(otherKey, "alive"))
				expect(t, other, "alive")
			})
		})
	}
}

func TestStalledClientsYieldTheirMemory(t *testing.T) {
	for announced, wait := range map[int]time.Duration{testLimits.RequestBytes: 0, ordinaryBytes: 10 * contendedStall} {
		synctest.Test(t, func(t *testing.T) {
			_, dial := serveInMemory(t, testLimits, echo)
			for range 20 {
				send(dial(), announce(announced, produceKey))
			}
			synctest.Wait()
			c, began := dial(), time.Now()
			send(c, request(produceKey, noise(500_000)))
			expect(t, c, noise(500_000))
			if time.Since(began) > wait {
				t.Fatalf("behind requests of %d bytes an ordinary one waited %v", announced, time.Since(began))
			}
		})
	}
}

func TestStrangersCannotTakeTheMemoryOfThoseLoggedIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := testLimits
		limits.QueuedBytes = 1
		budget := NewBudget(limits)
		read := func(stranger bool, size int) error {
			conn := &scriptedConn{unread: request(produceKey, noise(size-minFrameBytes)), step: size}
			_, err := (&frameReader{conn: conn, budget: budget, own: make([]byte, ownBufferBytes), stranger: stranger}).next(t.Context())
			return err
		}
		for read(true, maxLoginBytes) == nil { // None is released.
		}
		if err := read(false, ordinaryBytes); err != nil {
			t.Fatal(err)
		}
	})
}

func TestConnectionLimits(t *testing.T) {
	total, perIP := testLimits, testLimits
	total.Connections, perIP.ConnectionsPerIP = 1, 1
	for _, limits := range []Limits{total, perIP} {
		synctest.Test(t, func(t *testing.T) {
			_, dial := serveInMemory(t, limits, echo)
			first := dial()
			synctest.Wait()
			expectClosed(t, dial(), 0)
			_ = first.Close()
			synctest.Wait()
			next := dial()
			send(next, request(otherKey, "in"))
			expect(t, next, "in")
		})
	}
}

func TestOneAddressCannotLockOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, fabric := testLimits, memnet.New()
		limits.Connections = 10
		server, dialGreedily := serve(t, fabric.Host("a"), "a:1", limits, echo)
		for range 20 {
			dialGreedily()
		}
		synctest.Wait()
		other, err := fabric.Host("b").Dial(t.Context(), "a:1")
		if err != nil {
			t.Fatal(err)
		}
		defer other.Close()
		send(other, request(otherKey, "in"))
		expect(t, other, "in")
		expectClosed(t, dialGreedily(), 0)
		if open := server.budget.OpenConnections(); open != limits.Connections {
			t.Errorf("%d connections are open", open)
		}
	})
}

func TestASlipInAHandlerClosesOnlyItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, dial := serveInMemory(t, testLimits, func(ctx context.Context, payload []byte, out *Response) error {
			slip := func(out *Response) error { return echo(ctx, out.Buf[cap(out.Buf)+1:], out) }
			switch string(payload) {
			case "at once":
				return slip(out)
			case "deferred":
				out.Defer(slip)
			}
			return echo(ctx, payload, out)
		})
		for _, when := range []string{"at once", "deferred"} {
			c, other := dial(), dial()
			send(c, request(produceKey, when))
			expectClosed(t, c, 0)
			send(other, request(otherKey, "alive"))
			expect(t, other, "alive")
		}
	})
}

func TestABrokenInvariantIsNotContained(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "broken" {
			t.Errorf("recovered %v", cause)
		}
	}()
	defer Contain(slog.New(slog.DiscardHandler), new(error))
	panic("broken")
}

func TestAClientThatNeverReadsIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := make(chan struct{})
		_, dial := serveInMemory(t, testLimits, func(_ context.Context, _ []byte, out *Response) error {
			out.Splice(FileRange{Reader: bytes.NewReader(make([]byte, 4<<20)), Length: 4 << 20, Release: func() { close(released) }})
			return nil
		})
		began := time.Now()
		send(dial(), request(otherKey, ""))
		if <-released; time.Since(began) > 2*testLimits.Stall {
			t.Fatalf("its file stayed pinned for %v", time.Since(began))
		}
	})
}

func TestASlowReaderGetsALongReplyOverTLS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root, host := authtest.NewAuthority(t), memnet.New().Host("a")
		id, trusted := root.Issue("a", "a"), x509.NewCertPool()
		trusted.AddCert(root.Certificate)
		secure := tlsNetwork{host, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{id.Certificate.Raw}, PrivateKey: id.Key}}}}
		_, dial := serve(t, secure, "a:1", testLimits, func(_ context.Context, _ []byte, out *Response) error {
			out.Buf = append(out.Buf, make([]byte, 8<<20)...)
			return nil
		})
		c := tls.Client(dial(), &tls.Config{RootCAs: trusted, ServerName: "a"})
		send(c, request(otherKey, ""))
		for i := range 8 {
			if _, err := io.CopyN(io.Discard, c, 1<<20); err != nil {
				t.Fatalf("after %d MiB: %v", i, err)
			}
			time.Sleep(testLimits.Stall / 2)
		}
	})
}

type tlsNetwork struct {
	Network
	settings *tls.Config
}

func (n tlsNetwork) Listen(address string) (net.Listener, error) {
	listener, err := n.Network.Listen(address)
	return tls.NewListener(listener, n.settings), err
}

func TestFileRangesAreSplicedInAndAShortOneClosesTheConnection(t *testing.T) {
	content := noise(12 << 20)
	path := filepath.Join(t.TempDir(), "segment")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for name, direct := range map[string]*os.File{"sendfile": file, "copy": nil} {
		t.Run(name, func(t *testing.T) {
			var pinned atomic.Int32
			server, dial := serve(t, TCP{}, "127.0.0.1:0", testLimits, func(_ context.Context, payload []byte, out *Response) error {
				for _, offset := range []int64{5, int64(len(payload))} {
					pinned.Add(1)
					out.Buf = append(out.Buf, '|')
					out.Splice(FileRange{file, direct, offset, int64(len(content)) - 5, func() { pinned.Add(-1) }})
				}
				return nil
			})
			c := dial()
			send(c, request(otherKey, ""), request(otherKey, "past the end"))
			expect(t, c, "|"+content[5:]+"|"+content[:len(content)-5])
			if rest, _ := io.ReadAll(c); len(rest) >= sizeBytes+2*(len(content)-4) {
				t.Fatal("a reply was padded out past the end of its file")
			}
			if server.Close(); pinned.Load() != 0 {
				t.Fatalf("%d ranges stay pinned", pinned.Load())
			}
		})
	}
}

// scriptedConn gives out its bytes a few at a time.
type scriptedConn struct {
	net.Conn
	unread []byte
	step   int
}

func (c *scriptedConn) SetReadDeadline(time.Time) error { return nil }

func (c *scriptedConn) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(into, c.unread[:min(c.step, len(c.unread))])
	c.unread = c.unread[n:]
	return n, nil
}

func FuzzFrameReader(f *testing.F) {
	f.Add(append(request(produceKey, "one"), request(otherKey, noise(100))...), uint8(3))
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		reader := frameReader{conn: &scriptedConn{unread: stream, step: int(step) + 1}, budget: NewBudget(testLimits), own: make([]byte, 32)}
		defer reader.release()
		for {
			frame, err := reader.next(t.Context())
			if err != nil {
				return
			}
			if int(binary.BigEndian.Uint32(stream)) != len(frame) || !bytes.HasPrefix(stream[sizeBytes:], frame) {
				t.Fatalf("read %q from %q", frame, stream)
			}
			stream = stream[sizeBytes+len(frame):]
			reader.release()
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	_, dial := serve(b, TCP{}, "127.0.0.1:0", testLimits, echo)
	c, frame, reply := dial(), request(produceKey, noise(100)), make([]byte, sizeBytes+100)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = c.Write(frame)
		if _, err := io.ReadFull(c, reply); err != nil {
			b.Fatal(err)
		}
	}
}
