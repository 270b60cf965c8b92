package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// describeClientQuotas finds none, since none can be set. Kafka's tool asks before it
// lists SCRAM users.
func describeClientQuotas(c *Call, _ *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	if err := c.Require(auth.DescribeConfigs, auth.Cluster); err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	return &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
}
