package interop

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/interop/harness"
)

// inflatingBatch is ten records of 1 GiB of zeros, in 320 KiB of zstd.
func inflatingBatch() []byte {
	const records, valueBytes, blockBytes, raw, repeated, last = 10, 1 << 30, 128 << 10, 0, 2, 1
	stream := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0x38}
	block := func(flags, size int, content ...byte) {
		header := size<<3 | flags
		stream = append(append(stream, byte(header), byte(header>>8), byte(header>>16)), content...)
	}
	for i := range int64(records) {
		head := binary.AppendVarint(append(binary.AppendVarint([]byte{0, 0}, i), 1), valueBytes)
		head = append(binary.AppendVarint(nil, int64(len(head))+valueBytes+1), head...)
		block(raw, len(head), head...)
		for range valueBytes / blockBytes {
			block(repeated, blockBytes, 0)
		}
		block(raw, 1, 0)
	}
	block(raw|last, 0)
	now := time.Now().UnixMilli()
	batch := (&kmsg.RecordBatch{
		Length: int32(49 + len(stream)), Magic: 2, Attributes: 4, LastOffsetDelta: records - 1, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: records, Records: stream,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func TestStalledAndInflatingRequestsLeaveOthersWorking(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Product: harness.Millrace})
	c.CreateTopics(1, nil, "orders")
	dial := func() *nodetest.Conn {
		socket, err := net.Dial("tcp", c.Bootstrap())
		if err != nil {
			t.Fatal(err)
		}
		return nodetest.NewConn(t, socket)
	}
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	partial, accepted := binary.BigEndian.AppendUint32(nil, 100<<20), make(chan struct{}, 200)
	partial = append(partial, make([]byte, 8<<20)...)
	for range cap(accepted) {
		conn := dial()
		senders.Go(func() {
			if _, err := conn.Write(partial); err == nil {
				accepted <- struct{}{}
			}
		})
	}
	<-accepted

	resp := nodetest.Do[*kmsg.ProduceResponse](dial(), &kmsg.ProduceRequest{
		Version: 12, Acks: 1, TimeoutMillis: 10_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: inflatingBatch()}}}},
	})
	if p := resp.Topics[0].Partitions[0]; p.ErrorCode != kerr.MessageTooLarge.Code {
		t.Errorf("a batch of 10 GiB got error %d", p.ErrorCode)
	}
	client := c.Client(kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range int64(20) {
		record, err := client.ProduceSync(t.Context(), kgo.SliceRecord(make([]byte, 500_000))).First()
		if read := client.PollRecords(t.Context(), 1).Records(); err != nil || record.Offset != i || len(read) != 1 {
			t.Fatalf("record %d went to offset %d (%v), and %d came back", i, record.Offset, err, len(read))
		}
	}

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Node(1).PID()))
	if err != nil {
		t.Fatal(err)
	}
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("peak memory: %d MiB", peak>>10); peak > 1<<20 {
		t.Error("the broker took over 1 GiB")
	}
}

func TestIdleConnectionsLeaveFileHandlesForLogs(t *testing.T) {
	t.Parallel()
	const files, partitions = 256, 200
	broker := harness.StartProcess(t, "millrace", exec.Command("sh", "-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(files),
		harness.Binary(t), "serve", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--console", "off"))
	broker.WaitOutput("millrace ready")
	address := regexp.MustCompile(`ready on (\S+)`).FindStringSubmatch(broker.Stdout())[1]
	dial := func() *nodetest.Conn {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		return nodetest.NewConn(t, socket)
	}
	writer := dial()
	nodetest.Do[kmsg.Response](writer, &kmsg.CreateTopicsRequest{
		Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: partitions, ReplicationFactor: 1}},
	})
	// An answer or a refusal shows that the broker has accepted the connection.
	for range files {
		idle := dial()
		_ = idle.SetDeadline(time.Now().Add(10 * time.Second))
		if _, err := idle.Try(kmsg.NewPtrApiVersionsRequest()); err != nil {
			break
		}
	}
	for partition := range int32(partitions) {
		var records batch.Builder
		records.Add(time.Now().UnixMilli(), nil, []byte("value"))
		resp := nodetest.Do[*kmsg.ProduceResponse](writer, &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records.Build()}},
		}}})
		if code := resp.Topics[0].Partitions[0].ErrorCode; code != 0 {
			t.Fatalf("partition %d: %v", partition, kerr.ErrorForCode(code))
		}
	}
}
