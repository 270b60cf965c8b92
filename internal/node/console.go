package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/console"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/metrics"
)

// ConsoleOptions places the web console. The zero value turns it off.
type ConsoleOptions struct {
	Address string
	// Optional lets the node start without a console if the address cannot be had.
	Optional bool
	// Public allows an address beyond loopback although nobody has to log in.
	Public bool
	// Proxied says that a proxy adds TLS, so passwords may come over plain HTTP.
	Proxied bool
	// Hosts are further names that browsers reach the console by.
	Hosts []string
	// Monitor, if set, is another address, with only the health checks and metrics.
	Monitor string
}

// web is the node's console.
type web struct {
	options  ConsoleOptions
	socket   net.Listener // Nil if there is no console.
	monitor  net.Listener // Nil if there is none.
	url      string
	loopback bool
	logins   []*auth.Listener
	requests []metrics.API
	started  time.Time
	joined   atomic.Bool
}

// ConsoleURL returns where the console is, or "".
func (n *Node) ConsoleURL() string { return n.web.url }

// placeConsole decides who may reach the console, and who must log in.
func (n *Node) placeConsole() error {
	w := &n.web
	address := w.options.Address
	if address == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("--console %q is not an address; write host:port, such as 127.0.0.1:9080, or off", address)
	}
	for _, l := range n.cfg.Listeners {
		if !l.Controller && l.Protocol.HasSASL() {
			w.logins = append(w.logins, n.security.listeners[l.Name])
		}
	}
	ip, _ := netip.ParseAddr(host)
	if w.loopback = ip.IsLoopback() || strings.EqualFold(host, "localhost"); !w.loopback && len(w.logins) == 0 && !w.options.Public {
		return fmt.Errorf("a console on %s would show every topic's records to the network without a login; "+
			"give a client listener SASL, keep it on 127.0.0.1, or accept that with --console-public", address)
	}
	return nil
}

func (n *Node) bindConsole() error {
	w := &n.web
	address := w.options.Address
	if err := n.placeConsole(); err != nil || address == "" {
		return err
	}
	socket, err := n.network.Listen(address)
	switch {
	case err != nil && w.options.Optional:
		n.log.Info("Going on without a console; give it another address with --console", "address", address, "cause", err)
		return nil
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%s is %w; stop the program that has it, or move the console with --console", address, ErrAddressInUse)
	case err != nil:
		return fmt.Errorf("cannot listen on %s (%w); choose an address of this machine with --console", address, err)
	}
	n.onStop(func(context.Context) error {
		_ = socket.Close() // Its server has, unless the start failed.
		return nil
	})
	w.socket, w.url = socket, "http://"
	// Passwords that clients send encrypted must not cross the network in the clear.
	if i := slices.IndexFunc(w.logins, func(l *auth.Listener) bool { return l.TLS != nil }); i >= 0 && !w.loopback {
		w.socket, w.url = tls.NewListener(socket, w.logins[i].TLS), "https://"
	}
	host, _, _ := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		host, _, _ = net.SplitHostPort(n.Addr())
	}
	_, port, _ := net.SplitHostPort(socket.Addr().String())
	w.url, w.options.Hosts = w.url+net.JoinHostPort(host, port), append(slices.Clone(w.options.Hosts), host)
	return nil
}

// startConsole serves before the node has joined, so that probes can tell a node
// that waits for its quorum from a dead one.
func (n *Node) startConsole() error {
	w := &n.web
	if w.socket == nil && w.monitor == nil {
		return nil
	}
	w.requests, w.started = n.api.Meter(), time.Now()
	cfg := console.Config{
		NodeID: n.cfg.ID, Loopback: w.loopback, Hosts: w.options.Hosts, Files: fileShare(consoleSixteenths),
		Inspector: n.inspector, Describes: n.describes, Unready: n.unready, Probes: n.probes(), Metrics: n.writeMetrics, Logger: n.log,
	}
	for _, l := range n.cfg.Listeners {
		cfg.Hosts = append(cfg.Hosts, l.Advertised.Host)
	}
	if w.socket != nil && w.monitor != nil {
		cfg.Files = (cfg.Files + 1) / 2
	}
	if n.startMonitor(cfg); w.socket == nil {
		return nil
	}
	if len(w.logins) > 0 {
		cfg.Login, cfg.LoginDelay, cfg.Proxied = w.login, w.logins[0].FailureDelay, w.options.Proxied
	}
	server := console.Serve(w.socket, cfg)
	n.onStop(func(context.Context) error {
		server.Close()
		return nil
	})
	return nil
}

func (w *web) login(user, password string) (auth.Principal, bool) {
	for _, l := range w.logins {
		if principal, ok := l.CheckPassword(user, password); ok {
			return principal, true
		}
	}
	return "", false
}

func (n *Node) describes(caller auth.Caller, r auth.Resource) bool {
	return n.api.Authorizer() == nil || n.api.Authorizer().Allows(caller, auth.Describe, r)
}

func (n *Node) inspector(caller auth.Caller) (*inspect.Inspector, error) {
	switch {
	case !n.cfg.IsBroker:
		return nil, errors.New("this node is only a controller, and has no way in for clients; open a broker's console")
	case !n.web.joined.Load():
		return nil, errors.New("the node is joining its cluster; try again")
	default:
		return inspect.New(localTransport{n, caller}), nil
	}
}

// localTransport implements inspect.Transport for one caller, whose ACLs apply on
// every node.
type localTransport struct {
	n      *Node
	caller auth.Caller
}

// Any names brokers by the addresses that clients use.
func (t localTransport) Any(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	first := slices.IndexFunc(t.n.cfg.Listeners, func(l config.Listener) bool { return !l.Controller })
	newest, _ := t.n.api.Newest(req.Key())
	req.SetVersion(newest)
	return t.n.api.Call(ctx, t.caller, t.n.cfg.Listeners[first].Name, req)
}

func (t localTransport) Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error) {
	return t.n.control.peers.Broker(peer.WithCaller(ctx, t.caller), id, req)
}
