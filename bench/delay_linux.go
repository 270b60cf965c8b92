package main

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	delayedPacketBytes = 65000
	delayedPackets     = 2048 // In flight. More are dropped, as by a router.
)

// detour returns an address that leads back to this side's by way of the namespace, in
// so long a round trip. Not every kernel has netem, so a TUN device does the delaying.
func (ns *namespace) detour(roundTrip time.Duration) string {
	var device *os.File
	ns.check(ns.inside(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq("slow") // The name is short enough.
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		device = os.NewFile(uintptr(fd), "slow")
		ns.Cleanup(func() { device.Close() })
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	}))
	mtu := " mtu " + strconv.Itoa(delayedPacketBytes)
	ns.ip("link set NAME"+mtu, "-n NAME link set far"+mtu, "-n NAME link set slow up txqueuelen 2048"+mtu,
		"-n NAME route add NET6/32 dev slow", "route add NET6/32 via NET2 dev NAME")
	go reflect(device, roundTrip/2)
	return ns.network + "6"
}

// reflect sends each packet back late, until the device is closed.
func reflect(device *os.File, delay time.Duration) {
	type packet struct {
		data [delayedPacketBytes]byte
		size int
		due  time.Time
	}
	spare, flying := sync.Pool{New: func() any { return new(packet) }}, make(chan *packet, delayedPackets)
	defer close(flying)
	go func() {
		for p := range flying {
			if wait := time.Until(p.due); wait > 0 {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // Go's timers round up to a millisecond.
			}
			_, _ = device.Write(p.data[:p.size]) // TCP sends it again.
			spare.Put(p)
		}
	}()
	for {
		p := spare.Get().(*packet)
		var err error
		if p.size, err = device.Read(p.data[:]); err != nil {
			return
		}
		if p.due = time.Now().Add(delay); p.data[0]>>4 != 4 {
			continue
		}
		// Swapping the IPv4 addresses changes no checksum.
		from, to := (*[4]byte)(p.data[12:]), (*[4]byte)(p.data[16:])
		*from, *to = *to, *from
		select {
		case flying <- p:
		default:
		}
	}
}
