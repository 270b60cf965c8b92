package io.millrace.bench;

import io.millrace.test.MillraceBroker;
import java.lang.management.ManagementFactory;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.Assertions;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;
import org.springframework.kafka.test.EmbeddedKafkaKraftBroker;

/**
 * Each test starts a broker, writes to a new topic and prints its times in milliseconds: until the
 * broker had started, until the write was acknowledged, and the JVM's age by then.
 */
final class FirstWriteTest {
  private static boolean onKafka;

  public static void main(String[] args) {
    onKafka = "Kafka".equals(args[0]);
    var outcome = new SummaryGeneratingListener();
    var tests = DiscoverySelectors.selectClass(FirstWriteTest.class);
    LauncherFactory.create()
        .execute(LauncherDiscoveryRequestBuilder.request().selectors(tests).build(), outcome);
    outcome.getSummary().getFailures().forEach(failure -> failure.getException().printStackTrace());
    System.exit((int) outcome.getSummary().getTotalFailureCount());
  }

  @RepeatedTest(5)
  void firstWrite() throws Exception {
    long began = System.nanoTime();
    if (onKafka) {
      var broker = new EmbeddedKafkaKraftBroker(1, 1);
      broker.afterPropertiesSet();
      write(began, broker.getBrokersAsString());
      broker.destroy();
    } else {
      try (var broker = MillraceBroker.start()) {
        write(began, broker.bootstrapServers());
      }
    }
  }

  private static void write(long began, String servers) throws Exception {
    long started = System.nanoTime();
    Map<String, Object> settings = Map.of("bootstrap.servers", servers);
    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      long offset = producer.send(new ProducerRecord<>("orders", "tea")).get().offset();
      long written = System.nanoTime();
      long age = ManagementFactory.getRuntimeMXBean().getUptime();
      Assertions.assertEquals(0, offset);
      System.out.println(
          "times " + (started - began) / 1e6 + " " + (written - began) / 1e6 + " " + age);
    }
  }
}
