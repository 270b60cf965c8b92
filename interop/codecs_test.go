package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// The broker holds compressed batches to a strict framing, which Java's must meet.
func TestJavaProducesWithEveryCodec(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	const count = 3000 // Enough for batches of several blocks.
	var lines strings.Builder
	for i := range count {
		fmt.Fprintln(&lines, i, strings.Repeat("ab", i%200))
	}
	for i, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		c.CreateTopics(1, nil, codec)
		producer := harness.Tool(t, "console-producer", "--bootstrap-server", c.Bootstrap(), "--topic", codec,
			"--compression-codec", codec, "--batch-size", "500000")
		producer.Stdin = strings.NewReader(lines.String())
		harness.Output(t, producer)
		var got strings.Builder
		for _, r := range pollRecords(t, c.Client(kgo.ConsumeTopics(codec)), count) {
			if fmt.Fprintf(&got, "%s\n", r.Value); int(r.Attrs.CompressionType()) != i+1 {
				t.Fatalf("%s: a record has codec %d", codec, r.Attrs.CompressionType())
			}
		}
		if got.String() != lines.String() {
			t.Errorf("%s: the records differ from those sent", codec)
		}
	}
}
