import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Counts the records of each key, and signs each count with the instance's name.
 *
 * <p>Usage: {@code Counting INSTANCE,... COUNTER,... SETTING=VALUE...}. Each counter is one
 * subtopology, so the list of counters is the build. The Go package interop/counting drives this
 * program and reads what it prints.
 */
public final class Counting {
    private static final long WORK_NANOS = 1000 * Long.getLong("work.micros", 0);

    public static void main(String[] args) {
        Properties shared = new Properties();
        for (int i = 2; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            shared.put(setting[0], setting[1]);
        }
        List<KafkaStreams> instances = new ArrayList<>();
        for (String name : args[0].split(",")) {
            Properties settings = new Properties();
            settings.putAll(shared);
            settings.put("state.dir", Path.of(shared.getProperty("state.dir"), name).toString());
            settings.put("client.id", name);
            Topology topology = topology(shared.getProperty("application.id"), name, args[1].split(","));
            instances.add(watched(new KafkaStreams(topology, settings)));
        }
        Runtime.getRuntime().addShutdownHook(new Thread(() -> instances.forEach(KafkaStreams::close)));
        System.out.println("starting " + System.currentTimeMillis());
        instances.forEach(KafkaStreams::start);
    }

    private static Topology topology(String application, String instance, String[] counters) {
        StreamsBuilder builder = new StreamsBuilder();
        for (String counter : counters) {
            String prefix = application + "-" + counter;
            builder.stream(prefix + "-in", Consumed.with(Serdes.Long(), Serdes.ByteArray()))
                    .groupByKey()
                    .count(Materialized.as(counter))
                    .toStream()
                    .mapValues(count -> {
                        work();
                        return count + " " + instance;
                    })
                    .to(prefix + "-out", Produced.with(Serdes.Long(), Serdes.String()));
        }
        return builder.build();
    }

    /** Spends the microseconds that the system property work.micros names, without the CPU. */
    private static void work() {
        long end = System.nanoTime() + WORK_NANOS;
        for (long left = WORK_NANOS; left > 0; left = end - System.nanoTime()) {
            LockSupport.parkNanos(left);
        }
    }

    private static KafkaStreams watched(KafkaStreams streams) {
        streams.setUncaughtExceptionHandler(error -> {
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                System.out.println("failed: " + cause);
            }
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.setGlobalStateRestoreListener(new StateRestoreListener() {
            @Override
            public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {
                System.out.println("restoring " + changelog.partition() + " " + from + " " + to);
            }

            @Override
            public void onBatchRestored(TopicPartition changelog, String store, long end, long count) {}

            @Override
            public void onRestoreEnd(TopicPartition changelog, String store, long count) {
                System.out.println("restored " + count + " " + System.currentTimeMillis());
            }
        });
        return streams;
    }
}
