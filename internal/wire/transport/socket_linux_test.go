package transport

import (
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALocalConnectionIsNotPacedAndCanSendFiles(t *testing.T) {
	listener, err := TCP{}.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	direct := newDirectWriter(conn)
	if direct == nil {
		t.Fatal("an accepted connection cannot use sendfile")
	}
	_ = direct.raw.Control(func(socket uintptr) {
		if name, err := unix.GetsockoptString(int(socket), unix.IPPROTO_TCP, unix.TCP_CONGESTION); !strings.HasPrefix(name, "reno") {
			t.Errorf("its congestion control is %q, %v", name, err)
		}
	})
}
