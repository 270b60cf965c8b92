// Package millracetest starts a real broker for a Go test, on a free loopback
// port and in a temporary directory, and stops it when the test ends.
//
//	broker := millracetest.Start(t)
//	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()))
package millracetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-io/millrace"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
)

const (
	anyPort = "127.0.0.1:0"
	// portAttempts allows for another program taking a port that was just free.
	portAttempts = 5
)

// Start returns a cluster of one. Settings are Kafka's, written "key=value". New
// groups get their first assignment without Kafka's delay, and warnings go to the
// test's log.
func Start(t testing.TB, settings ...string) *millrace.Broker {
	t.Helper()
	broker, err := start(t.Context(), t, t.TempDir(), settings)
	if err != nil {
		t.Fatalf("millracetest: %v", err)
	}
	t.Cleanup(func() { stop(t, broker) })
	return broker
}

// StartCluster returns three brokers, with ids 1 to 3, that replicate to each
// other. Close one to see how a client copes.
func StartCluster(t testing.TB, settings ...string) []*millrace.Broker {
	t.Helper()
	for attempt := 1; ; attempt++ {
		brokers, err := startCluster(t, settings)
		if err == nil {
			t.Cleanup(func() { stop(t, brokers...) })
			return brokers
		}
		stop(t, brokers...)
		if !errors.Is(err, node.ErrAddressInUse) || attempt == portAttempts {
			t.Fatalf("millracetest: %v", err)
		}
	}
}

func startCluster(t testing.TB, settings []string) ([]*millrace.Broker, error) {
	// Voters must know each other's ports before any of them listens.
	var addresses [3]string
	var voters []string
	for i := range addresses {
		probe, err := net.Listen("tcp", anyPort)
		if err != nil {
			return nil, err
		}
		addresses[i] = probe.Addr().String()
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, addresses[i]))
		_ = probe.Close()
	}

	ctx, abandon := context.WithCancelCause(t.Context())
	defer abandon(nil)
	brokers := make([]*millrace.Broker, len(addresses))
	var started sync.WaitGroup
	for i, address := range addresses {
		dir := t.TempDir()
		own := append([]string{
			"node.id=" + strconv.Itoa(i+1), "controller.quorum.voters=" + strings.Join(voters, ","),
			"listeners=CONTROLLER://" + address + ",PLAINTEXT://" + anyPort,
		}, settings...)
		started.Go(func() {
			var err error
			if brokers[i], err = start(ctx, t, dir, own); err != nil {
				abandon(err)
			}
		})
	}
	started.Wait()
	return brokers, context.Cause(ctx)
}

func start(ctx context.Context, t testing.TB, dir string, settings []string) (*millrace.Broker, error) {
	set := config.ForTests()
	set["listeners"] = "PLAINTEXT://" + anyPort
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not a setting; write it as key=value", setting)
		}
		set[name] = value
	}
	for _, notice := range config.Notices(config.Broker, set) {
		t.Log("millracetest:", notice)
	}
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	return millrace.Start(ctx, millrace.Options{DataDir: dir, Settings: set, Logger: logger})
}

// stop does not hand partitions over, since no node stays to take them.
func stop(t testing.TB, brokers ...*millrace.Broker) {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	for _, broker := range brokers {
		if broker == nil {
			continue
		}
		if err := broker.Close(now); err != nil {
			t.Errorf("millracetest: %v", err)
		}
	}
}
