package api

import (
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

func TestARefusalNamesNoHiddenTopic(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		app := new(inspect.Application)
		app.Refusal = &overview.Refusal{Message: `"a" becomes "secret"`, Topics: []string{"a", "secret"}}
		withhold(app, []string{"a"}, func(topic string) bool { return hidden && topic == "secret" })
		if strings.Contains(app.Refusal.Message, "secret") == hidden {
			t.Errorf("hidden is %v, and the refusal reads %q", hidden, app.Refusal.Message)
		}
	}
}
