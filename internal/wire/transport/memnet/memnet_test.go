package memnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func connect(t *testing.T, client, server *Host) (near, far net.Conn) {
	t.Helper()
	l, err := server.Listen(":1")
	if err == nil {
		near, err = client.Dial(t.Context(), l.Addr().String())
	}
	if err == nil {
		far, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return near, far
}

func readWithin(c net.Conn, patience time.Duration) (string, error) {
	_ = c.SetReadDeadline(time.Now().Add(patience))
	b := make([]byte, 10)
	n, err := c.Read(b)
	return string(b[:n]), err
}

func TestACutHoldsOneDirectionUntilHealed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := New()
		a, b := connect(t, f.Host("a"), f.Host("b"))
		f.Cut("a", "b")
		f.Delay("b", "a", time.Second)
		_, _ = a.Write([]byte("held"))
		_, _ = b.Write([]byte("late"))
		began := time.Now()
		if got, _ := readWithin(a, time.Minute); got != "late" || time.Since(began) != time.Second {
			t.Fatalf("read %q after %v", got, time.Since(began))
		}
		if got, err := readWithin(b, time.Minute); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("read %q, %v across a cut", got, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := f.Host("a").Dial(ctx, "b:1"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("dialling across a cut: %v", err)
		}
		f.Heal()
		if got, err := readWithin(b, time.Minute); got != "held" {
			t.Fatalf("read %q, %v after the heal", got, err)
		}
	})
}

func TestAKilledHostHangsUpAndRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := New()
		server := f.Host("b")
		a, _ := connect(t, f.Host("a"), server)
		server.Kill()
		if _, err := readWithin(a, time.Minute); !errors.Is(err, io.EOF) {
			t.Fatalf("reading from the dead: %v", err)
		}
		if _, err := f.Host("a").Dial(t.Context(), "b:1"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("dialling the dead: %v", err)
		}
		connect(t, f.Host("a"), f.Host("b"))
	})
}
