package io.millrace.example;

import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Named;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.HostInfo;

/**
 * Counts the words in a stream of text, and reports each mention of a term that a glossary
 * defines. Arguments are Streams settings, as {@code key=value}.
 */
public final class Glossary {
    static final String COUNTS = "word-counts";

    private static final Pattern WORD = Pattern.compile("\\p{L}+");

    static Topology topology() {
        StreamsBuilder builder = new StreamsBuilder();

        KTable<String, String> definitions =
            builder.table("definitions", Consumed.as("read-definitions"), Materialized.as("terms"));

        // Grouping by word repartitions the text, so that one task sees every use of a word.
        KTable<String, Long> counts = builder
            .<String, String>stream("lines", Consumed.as("read-lines"))
            .flatMapValues(Glossary::words, Named.as("split"))
            .groupBy((document, word) -> word, Grouped.as("by-word"))
            .count(Named.as("count"), Materialized.as(COUNTS));

        counts
            .join(definitions, (count, definition) -> count + " " + definition, Named.as("define"))
            .toStream(Named.as("updates"))
            .to("mentions", Produced.as("write-mentions"));

        return builder.build();
    }

    private static List<String> words(String line) {
        if (line == null) {
            return List.of();
        }
        return WORD.matcher(line.toLowerCase(Locale.ROOT)).results().map(MatchResult::group).toList();
    }

    private static Properties settings(String[] args) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "glossary");
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, "127.0.0.1:9092");
        settings.put(StreamsConfig.GROUP_PROTOCOL_CONFIG, "streams");
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        // With no cache, every update goes out at once instead of the latest at each commit.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
        for (String arg : args) {
            String[] setting = arg.split("=", 2);
            if (setting.length != 2) {
                throw new IllegalArgumentException("'" + arg + "' is not a setting; write key=value");
            }
            settings.put(setting[0], setting[1]);
        }
        return settings;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Properties settings = settings(args);
        KafkaStreams streams = new KafkaStreams(topology(), settings);

        CountDownLatch failed = new CountDownLatch(1);
        streams.setStateListener((state, previous) -> {
            System.out.println("state " + state);
            if (state == KafkaStreams.State.ERROR) {
                failed.countDown();
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));

        String address = settings.getProperty(StreamsConfig.APPLICATION_SERVER_CONFIG);
        if (address != null) {
            new CountServer(streams, HostInfo.buildFromEndpoint(address)).start();
        }
        streams.start();

        failed.await();
        System.exit(1);
    }

    private Glossary() {}
}
