package console

import (
	_ "embed"
	"html"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
)

// handler serves a caller who has been let in.
type handler func(http.ResponseWriter, *http.Request, auth.Caller)

// expects keeps out a web page whose own name has been pointed at this machine.
// That takes a name, so an address is safe.
func (s *Server) expects(header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	if ip, err := netip.ParseAddr(host); err == nil && (ip.IsLoopback() || !s.cfg.Loopback) {
		return true
	}
	named := func(name string) bool { return name != "" && strings.EqualFold(name, strings.TrimSuffix(host, ".")) }
	return named("localhost") || slices.ContainsFunc(s.cfg.Hosts, named)
}

// loggedIn uses HTTP's basic scheme, which browsers, curl and Prometheus all speak.
// Each request is checked, so a changed password counts at once.
func (s *Server) loggedIn(next handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := auth.Caller{Principal: auth.Anonymous}
		caller.Host, _, _ = net.SplitHostPort(r.RemoteAddr)
		if s.cfg.Login != nil {
			if ip, _ := netip.ParseAddr(caller.Host); r.TLS == nil && !ip.IsLoopback() && !s.cfg.Proxied {
				turnAway(w, r, http.StatusForbidden, "the console takes no password over plain HTTP from another machine; "+
					"give the node a SASL_SSL listener, use a tunnel, or put TLS in front and pass --console-proxied")
				return
			}
			user, password, ok := r.BasicAuth()
			if ok {
				if caller.Principal, ok = s.cfg.Login(user, password); !ok {
					select {
					case <-time.After(s.cfg.LoginDelay):
					case <-r.Context().Done():
					}
				}
			}
			if !ok {
				w.Header().Set("WWW-Authenticate", `Basic realm="Millrace", charset="UTF-8"`)
				turnAway(w, r, http.StatusUnauthorized, "log in with the name and password of a SASL user")
				return
			}
		}
		next(w, r, caller)
	})
}

// turnAway gives a page to a person, and JSON to a program.
func turnAway(w http.ResponseWriter, r *http.Request, status int, reason string) {
	if r.URL.Path != "/" {
		reply(w, status, failure{reason})
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, strings.Replace(turnedAway, "{reason}", html.EscapeString(strings.ToUpper(reason[:1])+reason[1:]), 1))
}

//go:embed login.html
var turnedAway string
