package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestSharingAlertsAndDashboardPassPromtool(t *testing.T) {
	sharingTest(t)
	promtool := harness.Require(t, "promtool", "Prometheus")
	harness.Output(t, exec.Command(promtool, "test", "rules", harness.Path(t, "packaging/monitoring/alerts_test.yaml")))

	text, err := os.ReadFile(harness.Path(t, "packaging/monitoring/dashboard.json"))
	noError(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	noError(t, json.Unmarshal(text, &dashboard))
	var rules []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, fmt.Sprintf("{record: query%d, expr: %q}", len(rules), strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")))
		}
	}
	file := filepath.Join(t.TempDir(), "queries.yaml")
	noError(t, os.WriteFile(file, fmt.Appendf(nil, "groups: [{name: dashboard, rules: [%s]}]", strings.Join(rules, ",")), 0o600))
	t.Log(harness.Output(t, exec.Command(promtool, "check", "rules", file, harness.Path(t, "packaging/monitoring/alerts.yaml"))))
}
