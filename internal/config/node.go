package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// SecurityProtocol is a listener's protection, numbered as on the wire.
type SecurityProtocol int16

// The security protocols.
const (
	Plaintext SecurityProtocol = iota
	SSL
	SASLPlaintext
	SASLSSL
)

var securityProtocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

func (p SecurityProtocol) String() string { return securityProtocols[p] }

// Endpoint is a host and port. An empty host is every interface, and port 0 is
// any free one.
type Endpoint struct {
	Host string
	Port uint16
}

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// Listener is a named address that the node serves.
type Listener struct {
	Name       string
	Protocol   SecurityProtocol
	Bind       Endpoint
	Advertised Endpoint
	Controller bool // Carries the quorum's traffic, and is not shown to clients.
}

// UnknownID is the id of a voter that is configured by its address alone.
const UnknownID = -1

// Voter is a configured member of the quorum.
type Voter struct {
	ID       int32
	Endpoint Endpoint
}

// Node is a node's checked start-up configuration.
type Node struct {
	ID           int32
	ClusterID    protocol.UUID // Zero unless configured.
	ClusterName  string        // Its spelling in the settings, which may be any text.
	Rack         string
	DataDir      string
	IsBroker     bool
	IsController bool
	Listeners    []Listener
	// InterBroker names the listener that brokers are called on, and
	// InterBrokerProtocol is its protection. A node that is only a controller has
	// them if its settings say so.
	InterBroker         string
	InterBrokerProtocol SecurityProtocol
	// ControllerListener names the listener that voters are called on, and
	// ControllerProtocol is its protection. A broker has both without listening.
	ControllerListener string
	ControllerProtocol SecurityProtocol
	// Voters is never empty: without a setting it is this node alone, with a
	// zero Endpoint if it has no controller listener.
	Voters []Voter
	// Values holds every static setting.
	Values *Values
	// Notices has a line for each setting that has no effect.
	Notices []string
}

// NewNode checks a node's static settings.
func NewNode(settings map[string]string) (*Node, error) {
	settings = maps.Clone(settings)
	if err := Validate(Static, settings, nil); err != nil {
		return nil, err
	}
	v := (*Values)(nil).With(Static, settings)
	n := &Node{Values: v, Rack: rack.Get(v), Notices: Notices(Broker, settings)}
	for _, step := range []func(*Values) error{n.readIdentity, n.readListeners, n.readQuorum, n.readInterBroker, n.readSecurity} {
		if err := step(v); err != nil {
			return nil, err
		}
	}
	n.Values = v.WithDefault(nodeID.Name(), strconv.Itoa(int(n.ID)))
	return n, nil
}

func (n *Node) readIdentity(v *Values) error {
	n.ID = nodeID.Get(v)
	if old := brokerID.Get(v); brokerID.IsSet(v) && old >= 0 {
		if nodeID.IsSet(v) && old != n.ID {
			return fmt.Errorf("node.id is %d but broker.id is %d; remove broker.id", n.ID, old)
		}
		n.ID = old
	}
	if n.ClusterName = clusterID.Get(v); n.ClusterName != "" {
		var err error
		if n.ClusterID, err = protocol.ParseUUID(n.ClusterName); err != nil {
			digest := sha256.Sum256([]byte(n.ClusterName))
			n.ClusterID = protocol.UUID(digest[:16])
		}
	}
	dirs := logDir.Get(v)
	if logDirs.IsSet(v) {
		dirs = logDirs.Get(v)
	}
	if len(dirs) == 0 {
		return errors.New("log.dirs is empty; name a directory for the data")
	}
	if n.DataDir = dirs[0]; len(dirs) > 1 {
		n.Notices = append(n.Notices, fmt.Sprintf("log.dirs names %d directories, and Millrace uses only the first, %q", len(dirs), n.DataDir))
	}
	return nil
}

func (n *Node) readQuorum(v *Values) error {
	for _, item := range voters.Get(v) {
		idText, address, _ := strings.Cut(item, "@")
		id, badID := strconv.ParseUint(idText, 10, 31)
		endpoint, badAddress := parseEndpoint(address)
		if badID != nil || badAddress != nil || endpoint.Host == "" {
			return fmt.Errorf("controller.quorum.voters has %q; write each voter as id@host:port", item)
		}
		if n.hasVoter(int32(id)) {
			return fmt.Errorf("controller.quorum.voters names node %d twice; give each voter its own id", id)
		}
		n.Voters = append(n.Voters, Voter{int32(id), endpoint})
	}
	own, listening := n.Listener(n.ControllerListener)
	servers, setting := bootstrapServers.Get(v), "controller.quorum.voters"
	switch {
	case len(servers) > 0 && len(n.Voters) > 0:
		n.Notices = append(n.Notices, "controller.quorum.bootstrap.servers has no effect beside controller.quorum.voters")
	case len(servers) > 0:
		setting = "controller.quorum.bootstrap.servers"
		if err := n.readBootstrapServers(servers); err != nil {
			return err
		}
	case len(n.Voters) == 0:
		n.Voters = []Voter{{n.ID, own.Advertised}}
	}

	n.IsBroker, n.IsController = true, n.hasVoter(n.ID)
	if chosen := roles.Get(v); len(chosen) > 0 {
		n.IsBroker, n.IsController = slices.Contains(chosen, "broker"), slices.Contains(chosen, "controller")
	}
	switch {
	case n.IsController && !n.hasVoter(n.ID):
		return fmt.Errorf("process.roles has controller, but %s lacks node %d; add it there, at the address that its %s listener advertises, or drop the role",
			setting, n.ID, n.ControllerListener)
	case !n.IsController && n.hasVoter(n.ID):
		return fmt.Errorf("node %d is not a controller, so %s must name other nodes only; change it or process.roles", n.ID, setting)
	case n.IsController && len(n.Voters) > 1 && !listening:
		return fmt.Errorf("node %d is a voter but has no %s listener; add %[2]s://host:port to listeners", n.ID, n.ControllerListener)
	}
	return nil
}

// readBootstrapServers takes addresses as voters, of which only this node has a known id.
func (n *Node) readBootstrapServers(servers []string) error {
	for _, server := range servers {
		endpoint, err := parseEndpoint(server)
		if err != nil || endpoint.Host == "" {
			return fmt.Errorf("controller.quorum.bootstrap.servers has %q; write each controller as host:port", server)
		}
		n.Voters = append(n.Voters, Voter{UnknownID, endpoint})
	}
	own, listening := n.Listener(n.ControllerListener)
	self := slices.IndexFunc(n.Voters, func(v Voter) bool { return v.Endpoint == own.Advertised })
	if self < 0 {
		self = slices.IndexFunc(n.Voters, func(v Voter) bool { return v.Endpoint.Port == own.Bind.Port && isLoopback(v.Endpoint.Host) })
	}
	if listening && self >= 0 {
		n.Voters[self] = Voter{n.ID, own.Advertised}
	}
	return nil
}

func (n *Node) hasVoter(id int32) bool {
	return slices.ContainsFunc(n.Voters, func(v Voter) bool { return v.ID == id })
}

func (n *Node) readInterBroker(v *Values) error {
	name := strings.ToUpper(cmp.Or(interBrokerListener.Get(v), interBrokerProtocol.Get(v)))
	if !n.IsBroker {
		protocols, err := readProtocols(v, nil)
		n.InterBroker, n.InterBrokerProtocol = name, protocols[name]
		return err
	}
	for _, l := range n.Listeners {
		if !l.Controller && (name == "" || l.Name == name) {
			n.InterBroker, n.InterBrokerProtocol = l.Name, l.Protocol
			return nil
		}
	}
	if name == "" {
		return errors.New("listeners has none for clients; add one such as PLAINTEXT://127.0.0.1:9092")
	}
	return fmt.Errorf("the inter-broker listener %q is not a client listener in listeners; add it there or change inter.broker.listener.name", name)
}

// Listener returns the listener of that name.
func (n *Node) Listener(name string) (Listener, bool) {
	i := slices.IndexFunc(n.Listeners, func(l Listener) bool { return l.Name == name })
	if i < 0 {
		return Listener{}, false
	}
	return n.Listeners[i], true
}
