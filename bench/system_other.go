//go:build !linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"time"
)

// Only Linux shows another process's CPU time and memory this simply. Elsewhere
// those lines are left out of the table.

func cpuTime(int) (float64, error) { return math.NaN(), nil }

func residentMiB(int) (now, peak float64, err error) { return math.NaN(), math.NaN(), nil }

func machine() string {
	return fmt.Sprintf("%d cores, %s/%s, %s.", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
}

func openFiles(int) float64 { return math.NaN() }

type namespace struct {
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	host   func() string
	detour func(roundTrip time.Duration) string
}

func (*run) newNamespace() *namespace { return nil }

func evict(string) error { return errors.New("only on Linux can files be dropped from the page cache") }
