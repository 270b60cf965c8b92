package node

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/metrics"
)

// security is how the node protects its listeners and proves itself to others.
type security struct {
	listeners map[string]*auth.Listener
	// controllers dials controller listeners, and brokers inter-broker ones.
	controllers, brokers *peer.SecureDialer
	sources              []source
	// written is the node's own log, while other nodes log in before it has joined.
	written atomic.Pointer[metadata.Image]
}

// source is something to keep reading, for a listener or for the calls to other nodes' listeners of that name.
type source struct {
	auth.Source
	listener, side string
}

func (s *security) follow(listener, side string, sources []auth.Source) {
	for _, one := range sources {
		s.sources = append(s.sources, source{one, listener, side})
	}
}

func (n *Node) watchSources() error {
	for _, s := range n.security.sources {
		n.runUntilStop(func(ctx context.Context) { s.Watch(ctx, n.log.With("listener", s.listener, "side", s.side)) })
	}
	return nil
}

func (n *Node) writeSecurity(page *metrics.Page) {
	expiry := page.Gauge("millrace_certificate_expiry_time_seconds", "When a listener's certificate, or one of its issuers', ends, since 1970.")
	for _, l := range n.cfg.Listeners {
		if at := n.security.listeners[l.Name].CertificateExpiry(); !at.IsZero() {
			expiry(float64(at.Unix()), "listener", l.Name)
		}
	}
	failing := page.Gauge("millrace_reload_failing", "1 while a store, or the keys that sign tokens, cannot be read again.")
	for _, s := range n.security.sources {
		failing(one(s.Failing()), "listener", s.listener, "side", s.side, "setting", s.Setting())
	}
}

// readSecurity opens key stores first of all, so that a bad one changes nothing.
func (n *Node) readSecurity() error {
	s, v := &n.security, n.cfg.Values
	stored := func(account auth.Account) *auth.Credential { return n.loginImage().Credential(account) }
	s.listeners = map[string]*auth.Listener{}
	for _, l := range n.cfg.Listeners {
		var err error
		if s.listeners[l.Name], err = auth.NewListener(l, v, stored); err != nil {
			return err
		}
		s.listeners[l.Name].Secret = func() []byte { return n.loginImage().Identity.Secret }
		s.follow(l.Name, "server", s.listeners[l.Name].Sources())
	}

	s.controllers, s.brokers = &peer.SecureDialer{Network: n.network, Logger: n.log}, &peer.SecureDialer{Network: n.network, Logger: n.log}
	controllers, err := auth.NewNodeClient(n.cfg.ControllerListener, n.cfg.ControllerProtocol, config.ControllerMechanism.Get(v), v)
	brokers := controllers
	if err == nil && n.cfg.InterBroker != "" {
		brokers, err = auth.NewNodeClient(n.cfg.InterBroker, n.cfg.InterBrokerProtocol, config.InterBrokerMechanism.Get(v), v)
	}
	// A node that is its own quorum calls nobody, until others join it.
	if err != nil && n.cfg.IsController && len(n.cfg.Voters) == 1 {
		n.log.Debug("This node cannot call others", "cause", err)
		return nil
	}
	s.controllers.Client, s.brokers.Client = controllers, brokers
	if s.follow(n.cfg.ControllerListener, "client", controllers.Sources()); n.cfg.InterBroker != "" {
		s.follow(n.cfg.InterBroker, "client", brokers.Sources())
	}
	return err
}

// loginImage has the newest credentials that the node knows of. A starting node has
// applied only a part of its log, and a replaced password must not work meanwhile.
func (n *Node) loginImage() *metadata.Image {
	image, written := n.Image(), n.security.written.Load()
	if written != nil && written.Offset > image.Offset {
		return written
	}
	return image
}

func (n *Node) startLogins() error {
	if !slices.ContainsFunc(n.cfg.Listeners, func(l config.Listener) bool { return l.Protocol.HasSASL() }) {
		return nil
	}
	written, err := n.control.quorum.Written()
	n.security.written.Store(written)
	return err
}

func (n *Node) startAuthorizer() error {
	rules := auth.NewRules(n.cfg.Values)
	if rules == nil {
		return nil
	}
	n.api.SetAuthorizer(rules)
	loaded := false
	n.onImage(func(image *metadata.Image, delta *metadata.Delta) {
		if !loaded {
			rules.Load(image.ACLs())
			loaded = true
		} else if len(delta.ACLs) > 0 {
			rules.Update(delta.ACLs, image.HasACL)
		}
	})
	return nil
}
