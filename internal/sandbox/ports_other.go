//go:build !linux

package sandbox

import "net"

// ports are only found free, since a port that is held could not be listened on.
type ports struct{}

func (*ports) reserve() (string, error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return probe.Addr().String(), probe.Close()
}

func (*ports) release() error { return nil }
