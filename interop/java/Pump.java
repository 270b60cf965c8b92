import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Moves records for a while, and prints its bytes a second after a warm-up. Any failure ends it.
 * Arguments: a settings file, a topic, and flood, trickle or consume.
 */
public final class Pump {
    private static final int SIZE = 1000;
    private static final double WARM_UP = 4;
    private static final double MEASURED = 12;

    private static double first;
    private static double start;
    private static long bytes;

    private Pump() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        try (var file = new FileReader(args[0])) {
            settings.load(file);
        }
        if (args[2].equals("consume")) {
            var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            consumer.assign(List.of(new TopicPartition(args[1], 0)));
            consumer.seekToBeginning(List.of());
            while (true) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> count(null));
            }
        }
        settings.put("buffer.memory", "1000000");
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        while (true) {
            producer.send(new ProducerRecord<>(args[1], new byte[SIZE]), (written, failure) -> count(failure));
            if (args[2].equals("trickle")) {
                Thread.sleep(2);
            }
        }
    }

    // Records come in bursts, so the measurement runs from the start of one to the start of another.
    private static void count(Exception failure) {
        double now = System.nanoTime() / 1e9;
        if (failure != null) {
            System.err.println(failure);
            Runtime.getRuntime().halt(1);
        } else if (first == 0) {
            first = now;
            System.out.println("moving");
        } else if (start == 0 && now > first + WARM_UP) {
            start = now;
            bytes = 0;
        } else if (start != 0 && now > start + MEASURED) {
            System.out.println(Math.round(bytes / (now - start)));
            Runtime.getRuntime().halt(0);
        }
        bytes += SIZE;
    }
}
