import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;

/**
 * Counts clicks by region and second, exactly once. With the cache off, each click gives one
 * result, so a window's committed results must read 1, 2, 3 and so on.
 *
 * <p>Arguments are Streams settings, as key=value.
 */
public final class RegionCounts {
    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("application.id", "regions");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", "0");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        for (String arg : args) {
            String[] pair = arg.split("=", 2);
            settings.put(pair[0], pair[1]);
        }

        StreamsBuilder builder = new StreamsBuilder();
        // An in-memory store is restored from its changelog at every start.
        KTable<String, String> regions = builder.<String, String>stream("users")
                .toTable(Materialized.as(Stores.inMemoryKeyValueStore("users")));
        builder.<String, String>stream("clicks")
                .selectKey((click, user) -> user)
                .join(regions, (user, region) -> region)
                .groupBy((user, region) -> region)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(1), Duration.ofHours(12)))
                .count()
                .toStream()
                .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
                .to("counts");

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            // No fault of a broker's should be fatal, so the test must hear of it.
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.setStateListener((now, before) -> System.out.println(now));
        streams.start();
    }
}
