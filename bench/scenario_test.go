package main

import (
	"os"
	"testing"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestMain(m *testing.M) {
	playPart()
	os.Exit(m.Run())
}

// Each scenario checks what came back, so a small run of it is a test too.
func TestScenariosPassTheirOwnChecks(t *testing.T) {
	if testing.Short() {
		t.Skip("starts brokers")
	}
	small := options{products: []harness.Product{harness.Millrace, floor}, runs: 1, duration: 200 * time.Millisecond, bytes: 8 << 20}
	for _, s := range scenarios {
		if s.slow {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var all results
			if err := s.run(t.Context(), small, &all); err != nil {
				t.Fatal(err)
			}
			if len(all.lines) == 0 {
				t.Error("it reported nothing")
			}
		})
	}
}
