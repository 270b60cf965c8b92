import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Repartitioned;

/**
 * Passes records from the topic "in" to the topic "out" in three stages, each of which reads only
 * what the one before has committed.
 *
 * <p>Usage: {@code Pipeline BOOTSTRAP_SERVERS STATE_DIRECTORY}.
 */
public final class Pipeline {
  private Pipeline() {}

  /** Runs until the process is ended. */
  public static void main(String[] args) {
    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("state.dir", args[1]);
    settings.put("application.id", "pipeline");
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("group.protocol", "streams");
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", "10");
    // The defaults of these two are ten times the commit interval.
    settings.put("poll.ms", "10");
    settings.put("linger.ms", "5");

    StreamsBuilder builder = new StreamsBuilder();
    builder.stream("in")
        .repartition(Repartitioned.as("second"))
        .repartition(Repartitioned.as("third"))
        .to("out");
    new KafkaStreams(builder.build(), settings).start();
  }
}
