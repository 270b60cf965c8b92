package example;

import static org.apache.kafka.streams.StoreQueryParameters.fromNameAndType;
import static org.apache.kafka.streams.state.QueryableStoreTypes.keyValueStore;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.millrace.test.MillraceBroker;
import io.millrace.test.junit.MillraceTest;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@MillraceTest(settings = "num.partitions=3")
class WordCountTest {
  @ParameterizedTest
  @CsvSource({
    "streams, at_least_once",
    "streams, exactly_once_v2",
    "classic, at_least_once",
    "classic, exactly_once_v2"
  })
  void countsWords(String protocol, String guarantee, MillraceBroker broker) throws Exception {
    var settings = broker.streamsProperties("counter");
    settings.put("group.protocol", protocol);
    settings.put("processing.guarantee", guarantee);
    write(broker, "to be or not to be");
    try (var app = new KafkaStreams(WordCount.topology(), settings)) {
      app.start();
      for (int lines = 1; lines <= 5; lines++) {
        broker.awaitProcessed("counter");
        assertEquals(2L * lines, count(app, "be"));
        write(broker, "to be or not to be");
      }
    }
  }

  @Test
  @MillraceTest(nodes = 3, settings = "num.partitions=3")
  void outlivesNodeThatIsKilled(MillraceBroker broker) throws Exception {
    write(broker, "tea");
    try (var app = new KafkaStreams(WordCount.topology(), broker.streamsProperties("counter"))) {
      app.start();
      broker.awaitProcessed("counter");
      broker.kill(1);
      write(broker, "tea");
      broker.awaitProcessed("counter");
      broker.restart(1);
      write(broker, "tea");
      broker.awaitProcessed("counter");
      assertEquals(3L, count(app, "tea"));
    }
  }

  private static Object count(KafkaStreams app, String word) {
    return app.store(fromNameAndType("counts", keyValueStore())).get(word);
  }

  private static void write(MillraceBroker broker, String line) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", broker.bootstrapServers());
    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      producer.send(new ProducerRecord<>("lines", line)).get();
    }
  }
}
