import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import java.util.zip.CRC32;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TableJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StreamPartitioner;
import org.apache.kafka.streams.state.Stores;

/**
 * Has a store of every kind, and writes each result to ID-results, keyed by its store.
 *
 * <p>Usage: {@code EveryStore SETTING=VALUE...}. With {@code hash=librdkafka} it expects its inputs
 * to be partitioned by CRC-32.
 */
public final class EveryStore {
    private static final Duration HOUR = Duration.ofHours(1);
    private static final Duration DAY = Duration.ofDays(1);

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("topology.optimization", "reuse.ktable.source.topics");
        settings.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 0L);
        for (String arg : args) {
            String[] setting = arg.split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        String id = settings.getProperty("application.id");
        String results = id + "-results";
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> events = builder.stream(id + "-events");

        emit(events.groupByKey().count(Materialized.as("totals")).toStream(), "total", results);
        emit(events.groupBy((key, value) -> "by-" + value, Grouped.as("by-value")).count(Materialized.as("values")).toStream(), "value", results);
        emit(events.groupByKey(Grouped.with(Serdes.String(), Serdes.String())).windowedBy(TimeWindows.ofSizeAndGrace(HOUR, DAY)).count(Materialized.as("hours"))
                .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()).withName("closed")).toStream(), "hour", results);
        emit(events.groupByKey().windowedBy(SessionWindows.ofInactivityGapAndGrace(HOUR, DAY)).count(Materialized.as("sessions")).toStream(), "session", results);

        KStream<String, String> clicks = builder.stream(id + "-clicks");
        events.outerJoin(clicks, (event, click) -> event + "+" + click, JoinWindows.ofTimeDifferenceAndGrace(HOUR, DAY),
                StreamJoined.<String, String, String>as("pairs")).map((key, pair) -> KeyValue.pair("pair " + key + " " + pair, "seen")).to(results);

        KTable<String, String> prices = builder.table(id + "-prices",
                Materialized.<String, String>as(Stores.persistentVersionedKeyValueStore("prices", Duration.ofHours(2))));
        events.leftJoin(prices, (event, price) -> event + "@" + price).map((key, priced) -> KeyValue.pair("price " + key + " " + priced, "seen")).to(results);
        // The same again, with a changelog of its own.
        KTable<String, String> costs = prices.toStream().toTable(Materialized.<String, String>as(Stores.persistentVersionedKeyValueStore("costs", Duration.ofHours(2))));
        events.leftJoin(costs, (event, cost) -> event + "@" + cost).map((key, priced) -> KeyValue.pair("cost " + key + " " + priced, "seen")).to(results);

        KTable<String, String> orders = builder.table(id + "-orders", Materialized.as("orders"));
        KTable<String, String> customers = builder.table(id + "-customers", Materialized.as("customers"));
        TableJoined<String, String> joined = TableJoined.as("buyer");
        if ("librdkafka".equals(settings.getProperty("hash"))) {
            joined = joined.withOtherPartitioner(crc32());
        }
        emit(orders.join(customers, customer -> customer, (customer, name) -> name, joined, Materialized.as("buyers")).toStream(), "order", results);

        KafkaStreams streams = new KafkaStreams(builder.build(settings), settings);
        streams.setUncaughtExceptionHandler(error -> {
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                System.out.println("failed: " + cause);
            }
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static <K, V> void emit(KStream<K, V> stream, String store, String topic) {
        stream.map((key, value) -> KeyValue.pair(store + " " + key, String.valueOf(value))).to(topic);
    }

    private static StreamPartitioner<String, Void> crc32() {
        return (topic, key, value, count) -> {
            CRC32 sum = new CRC32();
            sum.update(key.getBytes(StandardCharsets.UTF_8));
            return Optional.of(Set.of((int) (sum.getValue() % count)));
        };
    }
}
