package io.millrace.test;

import static io.millrace.test.MillraceBrokerTest.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.millrace.test.spring.EmbeddedMillrace;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.junit.jupiter.api.Test;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.test.EmbeddedKafkaBroker;
import org.springframework.test.annotation.DirtiesContext.HierarchyMode;
import org.springframework.test.context.ContextConfiguration;
import org.springframework.test.context.TestContext;
import org.springframework.test.context.TestContextManager;

class SpringTest {
  @Configuration
  static class Empty {}

  @ContextConfiguration(classes = Empty.class)
  @EmbeddedMillrace(partitions = 3, topics = "${unset:orders}")
  static class Subject {}

  @Test
  void contextHasBrokerThatEndsWithIt() throws Exception {
    TestContext test = new TestContextManager(Subject.class).getTestContext();
    ApplicationContext context = test.getApplicationContext();
    MillraceBroker broker = context.getBean(MillraceBroker.class);
    String servers = context.getEnvironment().getProperty("spring.kafka.bootstrap-servers");
    assertEquals(broker.bootstrapServers(), servers);

    EmbeddedKafkaBroker embedded = context.getBean(EmbeddedKafkaBroker.class);
    Map<String, Exception> outcomes = embedded.addTopicsWithResults("orders", "bills");
    assertNotNull(outcomes.get("orders"));
    assertNull(outcomes.get("bills"));
    assertEquals(Set.of("orders", "bills"), embedded.getTopics());

    write(broker, "orders");
    for (boolean toEnd : new boolean[] {false, true}) {
      Map<String, Object> settings = Map.of("bootstrap.servers", servers, "group.id", "g" + toEnd);
      try (var consumer =
          new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
        embedded.consumeFromAnEmbeddedTopic(consumer, toEnd, "orders");
        assertEquals(3, consumer.assignment().size());
        assertEquals(toEnd ? 1 : 0, consumer.position(new TopicPartition("orders", 0)));
      }
    }

    test.markApplicationContextDirty(HierarchyMode.EXHAUSTIVE);
    assertThrows(MillraceException.class, () -> broker.kill(1));
  }
}
