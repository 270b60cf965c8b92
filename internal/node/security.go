package node

import (
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
)

// security is how the node protects its listeners and proves itself to others.
type security struct {
	listeners map[string]*auth.Listener
	// controllers dials controller listeners, and brokers inter-broker ones.
	controllers, brokers *peer.SecureDialer
}

// readSecurity opens key stores first of all, so that a bad one changes nothing.
func (n *Node) readSecurity() error {
	s, v := &n.security, n.cfg.Values
	stored := func(account auth.Account) *auth.Credential { return n.control.quorum.Image().Credential(account) }
	s.listeners = map[string]*auth.Listener{}
	for _, l := range n.cfg.Listeners {
		var err error
		if s.listeners[l.Name], err = auth.NewListener(l, v, stored); err != nil {
			return err
		}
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
