package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// ErrAddressInUse is wrapped by the error of a start that found a port taken.
var ErrAddressInUse = errors.New("already in use")

// listeners holds the node's sockets, in the order of its configuration.
type listeners struct {
	sockets []net.Listener
	clients *transport.Budget
}

// bind takes every port first, so that a taken one stops the node before it has
// touched the disk, and so that early clients queue instead of being refused.
func (n *Node) bind() error {
	n.onStop(func(context.Context) error {
		for _, socket := range n.listeners.sockets {
			_ = socket.Close() // Most were closed by their servers.
		}
		return nil
	})
	n.cfg.Listeners, n.cfg.Voters = slices.Clone(n.cfg.Listeners), slices.Clone(n.cfg.Voters)
	for i := range n.cfg.Listeners {
		l := &n.cfg.Listeners[i]
		socket, err := n.network.Listen(l.Bind.String())
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("%s is %w; stop the program that has it, or choose another port with --listen or listeners", l.Bind, ErrAddressInUse)
		}
		if err != nil {
			return fmt.Errorf("cannot listen on %s (%w); choose an address of this machine with --listen or listeners", l.Bind, err)
		}
		n.listeners.sockets = append(n.listeners.sockets, socket)

		_, portText, _ := net.SplitHostPort(socket.Addr().String())
		port, _ := strconv.ParseUint(portText, 10, 16)
		if l.Bind.Port = uint16(port); l.Advertised.Port == 0 {
			l.Advertised.Port = l.Bind.Port
		}
		if l.Name == n.cfg.ControllerListener && n.cfg.IsController && len(n.cfg.Voters) == 1 && n.cfg.Voters[0].Endpoint.Port == 0 {
			n.cfg.Voters[0].Endpoint = l.Advertised
		}
	}
	v, most := n.cfg.Values, fileShare(clientSixteenths)
	if int(config.MaxConnections.Get(v)) > most {
		if config.MaxConnections.IsSet(v) {
			n.log.Warn("max.connections is more than the limit on open files allows; raise that limit", "connections", most)
		}
		n.cfg.Values = v.With(config.Static, map[string]string{config.MaxConnections.Name(): strconv.Itoa(most)})
	}
	n.listeners.clients = transport.NewBudget(limitsOf(n.cfg.Values))
	return nil
}

func (n *Node) serve() {
	n.api.Logger = n.log
	for i, l := range n.cfg.Listeners {
		reach, budget := api.ClientListener, n.listeners.clients
		if l.Controller {
			// Clients must not be able to crowd out the quorum.
			limits := limitsOf(nil)
			limits.Connections = fileShare(quorumSixteenths)
			reach, budget = api.ControllerListener, transport.NewBudget(limits)
		} else if l.Name == n.cfg.InterBroker {
			reach |= api.InterBrokerListener
		}
		socket, security := n.listeners.sockets[i], n.security.listeners[l.Name]
		if security.TLS != nil {
			socket = tls.NewListener(socket, security.TLS)
		}
		server := transport.Serve(socket, budget, n.api.Opener(l.Name, reach, security), n.log.With("listener", l.Name))
		n.onStop(func(context.Context) error {
			server.Close()
			return nil
		})
	}
}

// Connections' shares of the process's file handles. Logs have eight sixteenths,
// and one is left for calls to other nodes and for the metadata.
const (
	clientSixteenths  = 5
	quorumSixteenths  = 1
	consoleSixteenths = 1
)

func fileShare(sixteenths int) int { return max(int(min(openFileLimit(), 1<<24))*sixteenths/16, 1) }

func limitsOf(v *config.Values) transport.Limits {
	return transport.Limits{
		RequestBytes:        int(config.SocketRequestMaxBytes.Get(v)),
		ControlRequestBytes: int(config.ControlRequestMaxBytes.Get(v)),
		QueuedBytes:         config.QueuedMaxRequestBytes.Get(v),
		Connections:         int(config.MaxConnections.Get(v)),
		ConnectionsPerIP:    int(config.MaxConnectionsPerIP.Get(v)),
		Idle:                config.ConnectionsMaxIdle.Get(v),
		Stall:               config.SocketStallTimeout.Get(v),
	}
}
