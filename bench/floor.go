package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/wire/transport"
	"github.com/millrace-io/millrace/interop/harness"
)

// floor is a plain Go program that only moves a scenario's bytes between
// sockets and files: no protocol, checksum or index. It shows how much of a
// broker's cost is the operating system's.
const floor harness.Product = "Floor"

// A request to the floor is a frame that starts with one of these, then a file number.
const (
	floorAppend byte = iota // Append the frame to the file, and answer with an empty one.
	floorSync               // The same, with a sync before the answer.
	floorRead               // Answer with the file's next bytes.
)

// floorFile lets writers that wait together share one sync.
type floorFile struct {
	file    *os.File
	written atomic.Int64 // Frames.
	syncing sync.Mutex
	synced  int64
}

func (f *floorFile) append(frame []byte, durable bool) error {
	if _, err := f.file.Write(frame); err != nil || !durable {
		return err
	}
	mine := f.written.Add(1)
	f.syncing.Lock()
	defer f.syncing.Unlock()
	if f.synced >= mine {
		return nil
	}
	f.synced = f.written.Load()
	return f.file.Sync()
}

// serveFloor keeps its files in the working directory, and serves until killed.
func serveFloor(addr string) error {
	files := make([]floorFile, bulkPartitions)
	for i := range files {
		var err error
		if files[i].file, err = os.Create(strconv.Itoa(i)); err != nil {
			return err
		}
	}
	listener, err := transport.TCP{}.Listen(addr)
	if err != nil {
		return err
	}
	fmt.Println("floor ready")
	for {
		socket, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer socket.Close()
			if err := serveFloorConn(socket, files); !errors.Is(err, io.EOF) {
				log.Print(err)
			}
		}()
	}
}

func serveFloorConn(socket net.Conn, files []floorFile) (err error) {
	var (
		reader = bufio.NewReader(socket)
		frame  []byte
		empty  [4]byte
		source *floorSource
	)
	for err == nil {
		if frame, err = readFrame(reader, frame); err != nil {
			return err
		}
		if len(frame) < 2 || int(frame[1]) >= len(files) {
			return errors.New("a request names no file")
		}
		f := &files[frame[1]]
		if frame[0] != floorRead {
			if err = f.append(frame, frame[0] == floorSync); err == nil {
				_, err = socket.Write(empty[:])
			}
			continue
		}
		if source == nil {
			if source, err = openFloorSource(f.file.Name()); err != nil {
				return err
			}
			defer source.file.Close()
		}
		err = source.send(socket)
	}
	return err
}

// floorSource is one connection's place in the file that it reads.
type floorSource struct {
	file       *os.File
	size, sent int64
}

func openFloorSource(name string) (*floorSource, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(name)
	return &floorSource{file: file, size: info.Size()}, err
}

func (s *floorSource) send(socket net.Conn) error {
	n := min(s.size-s.sent, partitionFetchBytes*bulkPartitions/bulkProducers)
	if _, err := socket.Write(binary.BigEndian.AppendUint32(nil, uint32(n))); err != nil {
		return err
	}
	s.sent += n
	_, err := io.CopyN(socket, s.file, n) // This is sendfile.
	return err
}

func (r *run) startFloor() (addr string, processes []*harness.Process) {
	addr = harness.FreeAddr(r.T)
	p := r.startPart("floor", addr)
	p.WaitOutput("floor ready")
	return addr, []*harness.Process{p}
}

func floorRequest(operation byte, file, size int) []byte {
	request := binary.BigEndian.AppendUint32(nil, uint32(size))
	return append(append(request, operation, byte(file)), make([]byte, size-2)...)
}

// exchange sends a request to the floor and reads the answer.
func (c *conn) exchange(request []byte) (err error) {
	if _, err = c.socket.Write(request); err == nil {
		c.in, err = readFrame(c.reader, c.in)
	}
	return err
}

func floorThroughput(r *run) {
	const requestBytes = bulkPartitions * bulkBatchRecords * bulkRecordBytes
	addr, processes := r.startFloor()
	requests := int64(bulkRequests(r.bytes))
	bytes := requests * bulkProducers * requestBytes
	r.touchPages(bytes)
	r.reportFlow(processes, bytes, produceRate, produceCPU, func() {
		r.each(bulkProducers, func(i int) error {
			c, err := dial(r.Context(), addr)
			request := floorRequest(floorAppend, i, requestBytes)
			for n := int64(0); n < requests+bulkWindow && err == nil; n++ {
				if n >= bulkWindow {
					c.in, err = readFrame(c.reader, c.in)
				}
				if n < requests && err == nil {
					_, err = c.socket.Write(request)
				}
			}
			return err
		})
	})
	r.reportFlow(processes, fetchPasses*bytes, fetchRate, fetchCPU, func() {
		for range fetchPasses {
			r.each(bulkProducers, func(i int) error {
				c, err := dial(r.Context(), addr)
				for left := requests * requestBytes; left > 0 && err == nil; left -= int64(len(c.in)) {
					if err = c.exchange(floorRequest(floorRead, i, 2)); err == nil && len(c.in) == 0 {
						err = fmt.Errorf("the floor lost %d bytes", left)
					}
				}
				return err
			})
		}
	})
}

func (r *run) floorOneByOne(connections int, operation byte, rate, cpu metric) {
	addr, processes := r.startFloor()
	size := len(newPayload(1, smallRecordBytes, 0).batches[0])
	conns, requests := make([]*conn, connections), make([][]byte, connections)
	for i := range conns {
		file := i % bulkPartitions
		if operation == floorSync {
			file = 0
		}
		conns[i], requests[i] = r.dial(addr), floorRequest(operation, file, size)
	}
	r.touchPages(r.bytes / 8)
	r.reportOperations(processes, connections, rate, cpu, func(i int) error { return conns[i].exchange(requests[i]) })
}
