package example;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.millrace.test.MillraceBroker;
import io.millrace.test.spring.EmbeddedMillrace;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.test.EmbeddedKafkaBroker;
import org.springframework.kafka.test.utils.KafkaTestUtils;

@SpringBootTest
@EmbeddedMillrace(topics = {"orders", "bills"})
class OrdersTest {
  @Autowired KafkaTemplate<String, String> kafka;
  @Autowired MillraceBroker broker;
  @Autowired EmbeddedKafkaBroker embedded;

  @Test
  void billsAnOrder() throws Exception {
    kafka.send("orders", "tea").get();
    broker.awaitProcessed("billing");

    var settings = KafkaTestUtils.consumerProps(embedded, "test", false);
    try (var consumer =
        new DefaultKafkaConsumerFactory<Integer, String>(settings).createConsumer()) {
      embedded.consumeFromAnEmbeddedTopic(consumer, "bills");
      assertEquals("bill for tea", KafkaTestUtils.getSingleRecord(consumer, "bills").value());
    }
  }
}
