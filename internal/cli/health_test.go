package cli

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestHealthFollowsTheNodesAnswer(t *testing.T) {
	var asked atomic.Int32
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz/in-sync" && asked.Add(1) < 3 {
			http.Error(w, "2 partitions are behind", http.StatusServiceUnavailable)
		}
	}))
	term, at := terminal{t: t}, " --address "+node.Listener.Addr().String()
	term.shows("health"+at, "ready")
	term.refuses("health in-sync"+at, "2 partitions are behind")
	term.shows("health in-sync --wait 1m"+at, "in-sync")
	term.refuses("health fine"+at, "choose live, ready")
	node.Close()
	term.refuses("health"+at, "no node answers", "--address")
}
