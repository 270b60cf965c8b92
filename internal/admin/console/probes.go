package console

import (
	"io"
	"net/http"
)

// Probe is a health check beyond /healthz and /readyz.
type Probe struct {
	Path string
	// Fault returns why the check fails, or nil. Nobody logs in to hear it, so it
	// must name no topic or group.
	Fault func() error
}

func (p Probe) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := p.Fault(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
