package node_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/doctest"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func TestTheManualListsEveryAPI(t *testing.T) {
	served := nodetest.Start(t, 1).Node(1).API()
	var page strings.Builder
	for _, part := range []struct {
		title string
		reach api.Reach
	}{{"APIs on client listeners", api.ClientListener}, {"APIs on controller listeners", api.ControllerListener}} {
		fmt.Fprintf(&page, "## %s\n\n| Key | API | Versions |\n|---|---|---|\n", part.title)
		for _, v := range served.Versions(part.reach) {
			fmt.Fprintf(&page, "| %d | %s | %d-%d |\n", v.ApiKey, kmsg.NameForKey(v.ApiKey), v.MinVersion, v.MaxVersion)
		}
		page.WriteString("\n")
	}
	doctest.Check(t, "../../docs/compatibility.md", page.String())
}

// scramble fills a request with values that are often meaningful and often not.
func scramble(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() && field.Name != "Version" {
				scramble(v.Field(i), random)
			}
		}
	case reflect.Pointer:
		if v.SetZero(); random.IntN(3) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			scramble(v.Elem(), random)
		}
	case reflect.Slice:
		n := random.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			scramble(v.Index(i), random)
		}
	case reflect.String:
		words := []string{"t", "t", "t", "u", "1", "", "consumer", "__consumer_offsets", "cleanup.policy", "\xff\x00("}
		v.SetString(words[random.IntN(len(words))])
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		numbers := []int64{0, 0, 0, 1, 1, 2, 4, -1, -1, -2, 10_000, 1<<(v.Type().Bits()-1) - 1, -1 << (v.Type().Bits() - 1)}
		v.SetInt(numbers[random.IntN(len(numbers))])
	}
}

// Whatever is advertised is answered in its own version, and no well-formed
// request, however senseless, harms the node or its next start.
func TestEveryAdvertisedVersionSurvivesSenselessRequests(t *testing.T) {
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) { askSenselessly(t, seed) })
	}
}

func FuzzRequests(f *testing.F) {
	f.Fuzz(func(t *testing.T, seed uint64) { synctest.Test(t, func(t *testing.T) { askSenselessly(t, seed) }) })
}

func askSenselessly(t *testing.T, seed uint64) {
	cluster, random := nodetest.Start(t, 1), rand.New(rand.NewPCG(seed, 0))
	conn := cluster.Dial(1)
	nodetest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	for kind := range int8(2) {
		nodetest.Do[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "t", CoordinatorType: kind})
	}
	for _, v := range cluster.Node(1).API().Versions(api.ClientListener) {
		for version := v.MinVersion; version <= v.MaxVersion; version++ {
			for range 4 {
				req := kmsg.RequestForKey(v.ApiKey)
				req.SetVersion(version)
				scramble(reflect.ValueOf(req).Elem(), random)
				if !tame(req) {
					continue
				}
				conn := cluster.Dial(1)
				if _, err := conn.Try(req); err != nil {
					t.Fatalf("seed %d: %s %+v: %v", seed, kmsg.NameForKey(v.ApiKey), req, err)
				}
				_ = conn.Close()
			}
		}
	}
	cluster.Kill(1)
	cluster.Start(1)
	admin := kadm.NewClient(cluster.Client())
	if _, err := admin.ListGroups(t.Context()); err != nil {
		t.Fatalf("seed %d: after a restart: %v", seed, err)
	}
}

// tame keeps a request from rightly going unanswered, or from waiting for days.
func tame(req kmsg.Request) (send bool) {
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		req.Acks |= 1
		return req.Version >= 3
	case *kmsg.FetchRequest:
		req.MaxWaitMillis %= 1000
	case *kmsg.JoinGroupRequest:
		req.RebalanceTimeoutMillis %= 20_000
	case *kmsg.UnregisterBrokerRequest:
		return req.BrokerID != 1
	}
	return true
}
