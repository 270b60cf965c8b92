package api

import (
	"cmp"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// rootLogger is a node's only logger.
const rootLogger = "root"

// logLevels are Kafka's, four apart as slog's are.
var logLevels = []string{"TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"}

func levelAt(index int) slog.Level { return slog.LevelDebug + slog.Level(4*(index-1)) }

func (a *Admin) checkLoggerOwner(node string) error {
	if node != strconv.Itoa(int(a.NodeID)) {
		return protocol.Errorf(kerr.InvalidRequest, "this is broker %d, not %.250q; ask each broker about its own log level", a.NodeID, node)
	}
	return nil
}

func (a *Admin) describeLogger(c *Call, node string) ([]config.Entry, error) {
	if err := a.checkLoggerOwner(node); err != nil {
		return nil, err
	}
	index := 0
	for index < len(logLevels)-1 && !a.Logger.Enabled(c.Context(), levelAt(index)) {
		index++
	}
	e := kmsg.NewDescribeConfigsResponseResourceConfig()
	e.Name, e.Value, e.Source, e.ConfigType = rootLogger, new(logLevels[index]), kmsg.ConfigSourceDynamicBrokerLoggerConfig, kmsg.ConfigTypeString
	return []config.Entry{e}, nil
}

func (a *Admin) alterLogger(c *Call, r kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if err := cmp.Or(c.Require(auth.AlterConfigs, auth.Cluster), a.checkLoggerOwner(r.ResourceName)); err != nil || len(r.Configs) == 0 {
		return err
	}
	change := r.Configs[0]
	switch {
	case len(r.Configs) > 1 || change.Name != rootLogger:
		return protocol.Errorf(kerr.InvalidConfig, "a node has one logger; name only %s", rootLogger)
	case change.Op != kmsg.IncrementalAlterConfigOpSet || change.Value == nil:
		return protocol.Errorf(kerr.InvalidRequest, "the %s logger always has a level; set one", rootLogger)
	}
	index := slices.Index(logLevels, strings.ToUpper(*change.Value))
	if index < 0 {
		return protocol.Errorf(kerr.InvalidConfig, "%.250q is not a log level; use one of %s", *change.Value, strings.Join(logLevels, ", "))
	}
	if !validateOnly {
		a.Logger.Warn("Changing the log level until the next start", "to", logLevels[index], "principal", c.Principal)
		a.SetLogLevel(levelAt(index))
	}
	return nil
}

// alterLoggersHere serves a request's loggers on this node, and leaves the rest to next.
func (a *Admin) alterLoggersHere(
	next func(*Call, *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse,
) func(*Call, *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	return func(c *Call, req *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
		loggers, stored := *req, *req
		loggers.Resources, stored.Resources = nil, nil
		var outcomes []error
		for _, r := range req.Resources {
			if r.ResourceType == kmsg.ConfigResourceTypeBrokerLogger {
				loggers.Resources, outcomes = append(loggers.Resources, r), append(outcomes, a.alterLogger(c, r, req.ValidateOnly))
			} else {
				stored.Resources = append(stored.Resources, r)
			}
		}
		resp := incrementalAlterConfigsResponse(&loggers, outcomes)
		if len(stored.Resources) > 0 {
			resp.Resources = append(next(c, &stored).Resources, resp.Resources...)
		}
		return resp
	}
}
