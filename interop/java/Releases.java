import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Hosts builds of many applications, which differ by the words that they are given.
 *
 * <p>Usage: {@code Releases BOOTSTRAP DIRECTORY}, and on each line of input {@code TAG describe ID
 * WORD...}, which writes DIRECTORY/TAG, {@code TAG start ID WORD...} or {@code TAG stop}. Each is
 * answered by a line that starts with its tag.
 */
public final class Releases {
    public static void main(String[] args) throws IOException {
        List<KafkaStreams> running = new ArrayList<>();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            List<String> words = List.of(line.split(" "));
            String tag = words.get(0);
            if (words.get(1).equals("stop")) {
                running.forEach(KafkaStreams::close);
                running.clear();
                System.out.println(tag + " done.");
                continue;
            }
            Properties settings = new Properties();
            settings.put("application.id", words.get(2));
            settings.put("bootstrap.servers", args[0]);
            settings.put("state.dir", Path.of(args[1], "state" + tag).toString());
            settings.put("group.protocol", "streams");
            settings.put("commit.interval.ms", 100);
            settings.put("default.key.serde", Serdes.StringSerde.class);
            settings.put("default.value.serde", Serdes.StringSerde.class);
            settings.put("topology.optimization", "reuse.ktable.source.topics");
            Topology topology = build(words, settings);
            if (words.get(1).equals("describe")) {
                Files.writeString(Path.of(args[1], tag), topology.describe().toString());
                System.out.println(tag + " done.");
                continue;
            }
            KafkaStreams streams = new KafkaStreams(topology, settings);
            streams.setStateListener((state, before) -> {
                if (state == KafkaStreams.State.RUNNING) {
                    System.out.println(tag + " runs.");
                }
            });
            streams.setUncaughtExceptionHandler(error -> {
                System.out.println(tag + " fails. " + error);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            running.add(streams);
            streams.start();
        }
    }

    private static Topology build(List<String> words, Properties settings) {
        StreamsBuilder builder = new StreamsBuilder();
        if (words.contains("first")) {
            builder.stream("spare").to("out");
        }
        KStream<String, String> events = builder.stream(words.contains("moved") ? "spare" : "events");
        if (words.contains("filter")) {
            events = events.filter((key, value) -> true);
        }
        KGroupedStream<String, String> keys = events.groupByKey();
        if (words.contains("named") || words.contains("renamed")) {
            keys.count(Materialized.as(words.contains("named") ? "counts" : "totals"));
        } else {
            keys.count();
        }
        if (words.contains("store")) {
            keys.reduce((older, newer) -> newer, Materialized.as("latest"));
        }
        if (words.contains("output")) {
            events.to("out");
        }
        events.groupBy((key, value) -> value, Grouped.as(words.contains("regrouped") ? "again" : "values")).count(Materialized.as("by-value"));
        if (words.contains("table")) {
            builder.table("table", Materialized.as("table"));
        }
        if (words.contains("unlogged")) {
            keys.reduce((older, newer) -> older, Materialized.<String, String, KeyValueStore<Bytes, byte[]>>as("oldest").withLoggingDisabled());
        }
        if (words.contains("last") || words.contains("absent")) {
            builder.stream(words.contains("last") ? "spare" : "absent").to("out");
        }
        return builder.build(settings);
    }
}
