import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Counts by key, and leaves the store's name to the client.
 *
 * <p>Usage: {@code Unnamed SETTING=VALUE...}. These settings choose the build: {@code filter} and
 * {@code repartition=PARTITIONS} go ahead of the count, as does a second count with {@code rival=named}
 * or {@code rival=unnamed}. {@code store} names it, and {@code join}
 * makes it one side of a foreign-key join. With {@code poison} it dies on a record of that value,
 * and with {@code describe} it only prints its topology.
 */
public final class Unnamed {
    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        for (String arg : args) {
            String[] setting = arg.split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        String id = settings.getProperty("application.id");
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> events = builder.stream(id + "-events");
        if (settings.containsKey("filter")) {
            events = events.filter((key, value) -> true);
        }
        if (settings.containsKey("poison")) {
            events = events.peek((key, value) -> {
                if (value.equals(settings.getProperty("poison"))) {
                    throw new IllegalArgumentException("poison");
                }
            });
        }
        if (settings.containsKey("repartition")) {
            events = events.repartition(Repartitioned.numberOfPartitions(Integer.parseInt(settings.getProperty("repartition"))));
        }
        if (settings.containsKey("rival")) {
            Materialized<String, Long, KeyValueStore<Bytes, byte[]>> name = Materialized.as("rival");
            KGroupedStream<String, String> grouped = events.groupByKey();
            (settings.getProperty("rival").equals("named") ? grouped.count(name) : grouped.count())
                    .toStream().mapValues(count -> count.toString()).to(id + "-joined");
        }
        KTable<String, Long> counts = settings.containsKey("store")
                ? events.groupByKey().count(Materialized.as(settings.getProperty("store")))
                : events.groupByKey().count();
        counts.toStream().mapValues(count -> count.toString()).to(id + "-counts");
        if (settings.containsKey("join")) {
            KTable<String, String> names = builder.table(id + "-names", Materialized.as("names"));
            counts.join(names, count -> count.toString(), (count, name) -> name).toStream().to(id + "-joined");
        }

        if (settings.containsKey("describe")) {
            System.out.println(builder.build().describe());
            return;
        }

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                System.out.println("failed: " + cause);
            }
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
