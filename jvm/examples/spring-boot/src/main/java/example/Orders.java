package example;

import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;

/** Answers each order with a bill. */
@SpringBootApplication
class Orders {
  private final KafkaTemplate<String, String> kafka;

  Orders(KafkaTemplate<String, String> kafka) {
    this.kafka = kafka;
  }

  @KafkaListener(topics = "orders", groupId = "billing", properties = "auto.offset.reset=earliest")
  void bill(String order) {
    kafka.send("bills", "bill for " + order).join();
  }
}
