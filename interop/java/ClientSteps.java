import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The steps of clients_test.go, with the Java client. Arguments: bootstrap servers, group protocol. */
public record ClientSteps(String servers, String protocol) {
    private static final int HALF = 200;

    public static void main(String[] args) throws Exception {
        ClientSteps steps = new ClientSteps(args[0], args[1]);
        steps.produce(0, "snappy");
        steps.read("readers", "in", HALF);
        steps.produce(HALF, "zstd");
        steps.read("readers", "in", HALF);
        steps.copy();
        steps.read("auditors", "out", 2 * HALF);
    }

    private void produce(int first, String codec) throws Exception {
        try (var producer = producer("compression.type", codec)) {
            List<Future<?>> sends = new ArrayList<>();
            for (int n = first; n < first + HALF; n++) {
                var record = new ProducerRecord<>("in", "" + n, "value-" + n);
                record.headers().add("n", record.key().getBytes(UTF_8));
                sends.add(producer.send(record));
            }
            for (Future<?> send : sends) {
                send.get();
            }
        }
    }

    private void read(String group, String topic, int count) {
        try (var consumer = subscribe(group, topic)) {
            take(consumer, count).forEach(record -> System.out.println(group + " " + record.value()));
            consumer.commitSync();
        }
    }

    private void copy() {
        try (var consumer = subscribe("copiers", "in"); var producer = producer("transactional.id", "copier")) {
            var records = take(consumer, 2 * HALF);
            producer.initTransactions();

            producer.beginTransaction();
            records.forEach(record -> producer.send(new ProducerRecord<>("out", record.key(), "aborted")));
            producer.sendOffsetsToTransaction(Map.of(new TopicPartition("unread", 0), new OffsetAndMetadata(1)), consumer.groupMetadata());
            producer.flush();
            producer.abortTransaction();

            producer.beginTransaction();
            records.forEach(record -> producer.send(new ProducerRecord<>("out", null, record.key(), record.value(), record.headers())));
            Map<TopicPartition, OffsetAndMetadata> positions = new HashMap<>();
            consumer.assignment().forEach(partition -> positions.put(partition, new OffsetAndMetadata(consumer.position(partition))));
            producer.sendOffsetsToTransaction(positions, consumer.groupMetadata());
            producer.commitTransaction();
        }
    }

    private KafkaProducer<String, String> producer(String setting, String value) {
        return new KafkaProducer<>(Map.of("bootstrap.servers", servers, setting, value), new StringSerializer(), new StringSerializer());
    }

    private KafkaConsumer<String, String> subscribe(String group, String topic) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers,
            "group.id", group,
            "group.protocol", protocol,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "isolation.level", "read_committed");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    private static List<ConsumerRecord<String, String>> take(KafkaConsumer<String, String> consumer, int count) {
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        while (records.size() < count) {
            consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
        }
        return records;
    }
}
