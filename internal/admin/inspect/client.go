package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/migration"
)

// Keys lists the private APIs that Millrace's own client uses.
var Keys = []int16{Key, migration.Key, peer.BalanceKey}

// ClientOptions are what a client needs to be given to OverClient.
func ClientOptions() []kgo.Opt {
	versions := kversion.Tip()
	for _, key := range Keys {
		versions.SetMaxKeyVersion(key, 0)
	}
	return []kgo.Opt{kgo.MaxVersions(versions), kgo.SoftwareNameAndVersion(SoftwareName, "1")}
}

// OverClient returns an inspector of any Kafka cluster. The client must have been
// made with ClientOptions.
func OverClient(client *kgo.Client) *Inspector { return New(clientTransport{client}) }

type clientTransport struct{ client *kgo.Client }

func (t clientTransport) Any(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return t.client.Request(ctx, req)
}

func (t clientTransport) Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error) {
	return t.client.Broker(int(id)).Request(ctx, req)
}
