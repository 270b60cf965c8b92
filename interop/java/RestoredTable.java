import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;

/**
 * Restores the store "prices" of the application "table" from its changelog, prints it as key=value
 * lines, and exits. Its arguments are the bootstrap servers and a state directory.
 */
public final class RestoredTable {
    public static void main(String[] args) throws InterruptedException {
        Properties settings = new Properties();
        settings.put("application.id", "table");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("group.protocol", "streams");
        settings.put("processing.guarantee", "exactly_once_v2");

        StreamsBuilder builder = new StreamsBuilder();
        builder.table("updates", Consumed.with(Serdes.String(), Serdes.String()),
                Materialized.as(Stores.inMemoryKeyValueStore("prices")));
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            CountDownLatch running = new CountDownLatch(1);
            streams.setStateListener((now, before) -> {
                if (now == KafkaStreams.State.RUNNING) {
                    running.countDown();
                }
            });
            streams.start();
            running.await();
            var store = streams.store(StoreQueryParameters.fromNameAndType(
                    "prices", QueryableStoreTypes.<String, String>keyValueStore()));
            try (var entries = store.all()) {
                entries.forEachRemaining(entry -> System.out.println(entry.key + "=" + entry.value));
            }
        }
    }
}
