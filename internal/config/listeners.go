package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

func (n *Node) readListeners(v *Values) error {
	controllers := splitList(strings.ToUpper(strings.Join(controllerListeners.Get(v), ",")))
	if len(controllers) == 0 {
		return errors.New("controller.listener.names is empty; name a listener, or remove the setting")
	}
	protocols, err := readProtocols(v, controllers)
	if err != nil {
		return err
	}
	n.ControllerListener, n.ControllerProtocol = controllers[0], protocols[controllers[0]]

	for _, item := range listeners.Get(v) {
		name, bind, err := parseListener(listeners.Name(), item)
		if err != nil {
			return err
		}
		security, mapped := protocols[name]
		if !mapped {
			return fmt.Errorf("listener %q has no security protocol; add %s:PLAINTEXT or another to listener.security.protocol.map", name, name)
		}
		if _, taken := n.Listener(name); taken {
			return fmt.Errorf("listeners names %q twice; give each listener its own name", name)
		}
		for _, other := range n.Listeners {
			if o := other.Bind; o.Port == bind.Port && o.Port != 0 && (o.Host == bind.Host || isWildcard(o.Host) || isWildcard(bind.Host)) {
				return fmt.Errorf("listeners %s and %s both take port %d; give each its own", other.Name, name, o.Port)
			}
		}
		n.Listeners = append(n.Listeners, Listener{name, security, bind, reachable(bind), slices.Contains(controllers, name)})
	}
	if len(n.Listeners) == 0 {
		return errors.New("listeners is empty; add one such as PLAINTEXT://127.0.0.1:9092")
	}

	for _, item := range advertisedListeners.Get(v) {
		name, endpoint, err := parseListener(advertisedListeners.Name(), item)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(n.Listeners, func(l Listener) bool { return l.Name == name })
		switch {
		case i < 0 && slices.Contains(controllers, name):
			// Nodes of one cluster often share a file but for their listeners.
		case i < 0:
			return fmt.Errorf("advertised.listeners names %q, which is not in listeners; add it there or remove it", name)
		case endpoint.Host != "" && isWildcard(endpoint.Host):
			return fmt.Errorf("advertised.listeners has %q, which no client can connect to; give a host name or address", item)
		default:
			n.Listeners[i].Advertised = reachable(endpoint)
		}
	}
	return nil
}

func readProtocols(v *Values, controllers []string) (map[string]SecurityProtocol, error) {
	protocols := map[string]SecurityProtocol{}
	for _, name := range controllers {
		protocols[name] = Plaintext
	}
	for i, name := range securityProtocols {
		protocols[name] = SecurityProtocol(i)
	}
	for _, item := range protocolMap.Get(v) {
		name, text, _ := strings.Cut(strings.ToUpper(item), ":")
		security, err := ParseSecurityProtocol(text)
		if err != nil {
			return nil, fmt.Errorf("listener.security.protocol.map has %q where NAME:PROTOCOL belongs: %w", item, err)
		}
		protocols[strings.TrimSpace(name)] = security
	}
	return protocols, nil
}

func parseListener(setting, item string) (string, Endpoint, error) {
	name, address, _ := strings.Cut(item, "://")
	endpoint, err := parseEndpoint(address)
	if name == "" || err != nil {
		return "", Endpoint{}, fmt.Errorf("%s has %q; write each listener as NAME://host:port, with a port up to 65535", setting, item)
	}
	return strings.ToUpper(name), endpoint, nil
}

func parseEndpoint(address string) (Endpoint, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Endpoint{}, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return Endpoint{host, uint16(port)}, err
}

// reachable replaces "every interface" by the machine's name, as Kafka does.
func reachable(e Endpoint) Endpoint {
	if isWildcard(e.Host) {
		if name, err := os.Hostname(); err == nil {
			return Endpoint{name, e.Port}
		}
		return Endpoint{"localhost", e.Port}
	}
	return e
}

func isWildcard(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "" || ip.IsUnspecified()
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}
