package io.millrace.test;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(120)
class MillraceBrokerTest {
  /** Returns the offset that a record got. */
  static long write(MillraceBroker broker, String topic) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", broker.bootstrapServers());
    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      return producer.send(new ProducerRecord<>(topic, 0, "key", "value")).get().offset();
    }
  }

  @Test
  void threeNodesKeepTheirRecordsThroughKills() throws Exception {
    try (var broker = MillraceBroker.builder().nodes(3).start()) {
      for (int id = 1; id <= 3; id++) {
        broker.kill(id);
        broker.restart(id);
        assertEquals(id - 1, write(broker, "orders"));
      }
    }
  }

  @Test
  void failedStartHasTheBrokersMessage() {
    var builder = MillraceBroker.builder().set("num.partitions", "many");
    String message = assertThrows(MillraceException.class, builder::start).getMessage();
    assertTrue(message.contains("num.partitions") && message.contains("many"), message);
  }

  @Test
  void waitSaysWhatItMisses() {
    try (var broker = MillraceBroker.start()) {
      String message =
          assertThrows(MillraceException.class, () -> broker.awaitProcessed("app", Duration.ZERO))
              .getMessage();
      assertTrue(message.contains("there is no group"), message);
    }
  }

  @Test
  void closeRemovesTheDataAndMayBeRepeated() {
    var broker = MillraceBroker.start();
    Path data = Path.of(broker.streamsProperties("app").getProperty("state.dir")).getParent();
    assertTrue(Files.exists(data));
    broker.close();
    assertFalse(Files.exists(data));
    broker.close();
    assertThrows(MillraceException.class, () -> broker.kill(1));
  }

  @Test
  void platformsHaveGoNames() {
    assertEquals("darwin-arm64", Binary.platform("Mac OS X", "aarch64"));
    assertEquals("darwin-amd64", Binary.platform("Mac OS X", "x86_64"));
    assertEquals("linux-amd64", Binary.platform("Linux", "amd64"));
  }

  @Test
  void nothingOutlivesKilledJvm(@TempDir Path tmp) throws Exception {
    Process jvm =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Djava.io.tmpdir=" + tmp,
                "-cp",
                System.getProperty("java.class.path"),
                Victim.class.getName())
            .start();
    var output = new InputStreamReader(jvm.getInputStream(), StandardCharsets.UTF_8);
    assertEquals("started", new BufferedReader(output).readLine());
    List<ProcessHandle> children = jvm.descendants().collect(Collectors.toList());
    assertEquals(4, children.size(), "the binary's remover, the sandbox and two nodes");
    assertEquals(2, tmp.toFile().list().length, "the binary and the data");

    jvm.destroyForcibly();
    // A process that has ended but was not reaped has no command.
    while (tmp.toFile().list().length > 0
        || children.stream().anyMatch(child -> child.info().command().isPresent())) {
      Thread.sleep(10);
    }
  }

  /** Holds a cluster with a dead node, whose directory no process of its own could remove. */
  static final class Victim {
    public static void main(String[] args) throws Exception {
      MillraceBroker broker = MillraceBroker.builder().nodes(3).start();
      broker.kill(2);
      System.out.println("started");
      System.in.read();
      broker.close();
    }
  }
}
