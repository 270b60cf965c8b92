// Package console serves a node's read-only web pages, their JSON, its health and
// its metrics.
package console

import (
	"cmp"
	"context"
	"embed"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/metrics"
)

const (
	maxConnections = 256
	maxHeaderBytes = 128 << 10 // A group id of 32 KiB triples when escaped.
	// maxReads bounds the work that open pages can cause at once. Others wait.
	maxReads     = 8
	readTimeout  = 20 * time.Second
	stallTimeout = 10 * time.Second
	idleTimeout  = 2 * time.Minute
)

//go:embed assets
var assets embed.FS

// Config connects a console to its node.
type Config struct {
	NodeID int32
	// Loopback is set if only this machine can connect.
	Loopback bool
	// Hosts are the names that a Host header may give, besides localhost.
	Hosts []string
	// Files, unless zero, is how many file handles its connections may take.
	Files int
	// Login is nil if nobody logs in. LoginDelay slows each failure.
	Login      func(user, password string) (auth.Principal, bool)
	LoginDelay time.Duration
	// Proxied lets other machines log in without TLS, because a proxy has added it.
	Proxied bool
	// Inspector returns the cluster as a caller may see it, or why there is none.
	Inspector func(auth.Caller) (*inspect.Inspector, error)
	// Describes reports whether a caller may describe a resource.
	Describes func(auth.Caller, auth.Resource) bool
	// Unready returns why the node should get no clients, or nil.
	Unready func() error
	Probes  []Probe
	// MonitorOnly leaves out all but the health checks and metrics.
	MonitorOnly bool
	// Metrics writes those of the node's own that the caller may see.
	Metrics func(context.Context, auth.Caller, *metrics.Page)
	Logger  *slog.Logger
}

// Server is a running console.
type Server struct {
	cfg     Config
	http    *http.Server
	routes  func() *http.ServeMux
	reads   chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
	open    atomic.Int32
	history history
}

// Serve answers on a socket until Close.
func Serve(socket net.Listener, cfg Config) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{cfg: cfg, cancel: cancel, reads: make(chan struct{}, maxReads)}
	s.routes = sync.OnceValue(s.newRoutes)
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serve), ConnState: s.track, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: stallTimeout, WriteTimeout: readTimeout + stallTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug),
	}
	s.running.Go(func() {
		if err := s.http.Serve(socket); ctx.Err() == nil {
			cfg.Logger.Error("The console has stopped; restart the node to have it back", "cause", err)
		}
	})
	if !cfg.MonitorOnly {
		s.running.Go(func() { s.keepHistory(ctx) })
	}
	return s
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if s.running.Add(1); int(s.open.Add(1)) > min(maxConnections, cmp.Or(s.cfg.Files, maxConnections)) {
			_ = conn.Close() // The server sees it fail, and reports it closed.
		}
	case http.StateClosed:
		s.open.Add(-1)
		s.running.Done()
	default:
	}
}

// Close hangs up, and waits for the requests in flight to end.
func (s *Server) Close() {
	s.cancel()
	_ = s.http.Close() // Its owner may have closed the socket first.
	s.running.Wait()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
	if scraped := s.cfg.MonitorOnly && !s.cfg.Loopback; !scraped && !s.expects(r.Host) {
		http.Error(w, "the console does not answer to that host name; add it with --console-host", http.StatusMisdirectedRequest)
		return
	}
	s.routes().ServeHTTP(w, r)
}

func (s *Server) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", s.readyz)
	mux.Handle("GET /metrics", s.loggedIn(s.limited(s.metrics)))
	for _, probe := range s.cfg.Probes {
		mux.Handle("GET "+probe.Path, probe)
	}
	if s.cfg.MonitorOnly {
		return mux
	}
	mux.Handle("GET /{$}", s.loggedIn(func(w http.ResponseWriter, r *http.Request, _ auth.Caller) { asset(w, r) }))
	// These are the same for everyone, and the page that asks for a login needs them.
	mux.HandleFunc("GET /assets/{name}", asset)
	s.addAPI(mux)
	return mux
}

func (s *Server) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := s.cfg.Unready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ready\n")
}

// asset names its own types, since the system's table of them may be wrong.
func asset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if name == "" {
		name = "index.html"
	}
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	kind := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}[path.Ext(name)]
	w.Header().Set("Content-Type", kind+"; charset=utf-8")
	_, _ = w.Write(content) // A browser that has left needs no answer.
}

func (s *Server) limited(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request, caller auth.Caller) {
		ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
		defer cancel()
		select {
		case s.reads <- struct{}{}:
			defer func() { <-s.reads }()
			next(w, r.WithContext(ctx), caller)
		case <-ctx.Done():
			reply(w, http.StatusServiceUnavailable, failure{"the console is busy; try again"})
		}
	}
}
