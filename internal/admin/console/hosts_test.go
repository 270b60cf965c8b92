package console

import "testing"

func TestOnLoopbackOnlyLocalAndNamedHostsAreExpected(t *testing.T) {
	s := Server{cfg: Config{Loopback: true, Hosts: []string{"", "proxy.example"}}}
	for host, want := range map[string]bool{
		"127.0.0.1:9080": true, "[::1]": true, "localhost.:9080": true, "Proxy.Example": true,
		"": false, ":9080": false, "0.0.0.0:9080": false, "192.0.2.7": false, "a.proxy.example": false,
	} {
		if s.expects(host) != want {
			t.Errorf("Host %q: want expected=%v", host, want)
		}
	}
}
