package io.millrace.test.spring;

import io.millrace.test.MillraceBroker;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.test.EmbeddedKafkaBroker;

/** A running Millrace as an {@link EmbeddedKafkaBroker}, for {@code KafkaTestUtils} and its kin. */
public final class MillraceKafkaBroker implements EmbeddedKafkaBroker {
  private static final Duration ASSIGNMENT_TIMEOUT = Duration.ofSeconds(60);

  private final MillraceBroker broker;
  private final Topics topics;

  /** Creates the topics, and takes the broker over: {@link #destroy} closes it. */
  public MillraceKafkaBroker(MillraceBroker broker, int partitions, String... topics) {
    this.broker = broker;
    this.topics = new Topics(broker, partitions);
    this.topics.createAll(topics);
  }

  @Override
  public void destroy() {
    broker.close();
  }

  @Override
  public String getBrokersAsString() {
    return broker.bootstrapServers();
  }

  @Override
  public Set<String> getTopics() {
    return Set.copyOf(topics.names);
  }

  @Override
  public int getPartitionsPerTopic() {
    return topics.partitions;
  }

  @Override
  public EmbeddedKafkaBroker kafkaPorts(int... ports) {
    throw new UnsupportedOperationException("Millrace takes free ports; ask getBrokersAsString()");
  }

  @Override
  public EmbeddedKafkaBroker brokerProperties(Map<String, String> properties) {
    throw new UnsupportedOperationException(
        "the broker is running; give its settings to @EmbeddedMillrace or its builder");
  }

  /** Sets the system property of that name to the bootstrap servers. */
  @Override
  public EmbeddedKafkaBroker brokerListProperty(String name) {
    System.setProperty(name, broker.bootstrapServers());
    return this;
  }

  @Override
  public EmbeddedKafkaBroker adminTimeout(int seconds) {
    topics.timeout = Duration.ofSeconds(seconds);
    return this;
  }

  @Override
  public void addTopics(String... names) {
    topics.createAll(names);
  }

  @Override
  public void addTopics(NewTopic... newTopics) {
    topics.createAll(newTopics);
  }

  @Override
  public Map<String, Exception> addTopicsWithResults(String... names) {
    return topics.create(topics.describe(names));
  }

  @Override
  public Map<String, Exception> addTopicsWithResults(NewTopic... newTopics) {
    return topics.create(newTopics);
  }

  @Override
  public void consumeFromAllEmbeddedTopics(Consumer<?, ?> consumer) {
    consumeFromAllEmbeddedTopics(consumer, false);
  }

  @Override
  public void consumeFromAllEmbeddedTopics(Consumer<?, ?> consumer, boolean seekToEnd) {
    consumeFromEmbeddedTopics(consumer, seekToEnd, getTopics().toArray(String[]::new));
  }

  @Override
  public void consumeFromAnEmbeddedTopic(Consumer<?, ?> consumer, String topic) {
    consumeFromEmbeddedTopics(consumer, false, topic);
  }

  @Override
  public void consumeFromAnEmbeddedTopic(Consumer<?, ?> consumer, boolean seekToEnd, String topic) {
    consumeFromEmbeddedTopics(consumer, seekToEnd, topic);
  }

  @Override
  public void consumeFromEmbeddedTopics(Consumer<?, ?> consumer, String... names) {
    consumeFromEmbeddedTopics(consumer, false, names);
  }

  @Override
  public void consumeFromEmbeddedTopics(
      Consumer<?, ?> consumer, boolean seekToEnd, String... names) {
    if (!topics.names.containsAll(List.of(names))) {
      throw new IllegalStateException(
          List.of(names) + " are not all among the embedded topics " + getTopics());
    }
    AtomicBoolean assigned = new AtomicBoolean();
    consumer.subscribe(
        List.of(names),
        new ConsumerRebalanceListener() {
          @Override
          public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

          @Override
          public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            if (!partitions.isEmpty()) {
              assigned.set(true);
            }
          }
        });
    long began = System.nanoTime();
    while (!assigned.get()) {
      if (System.nanoTime() - began > ASSIGNMENT_TIMEOUT.toNanos()) {
        throw new IllegalStateException("the consumer got no partition of " + List.of(names));
      }
      consumer.poll(Duration.ofMillis(20));
    }
    if (seekToEnd) {
      consumer.seekToEnd(consumer.assignment());
    } else {
      consumer.seekToBeginning(consumer.assignment());
    }
    // A seek is lazy, and "the end" must not take in what the test writes next.
    consumer.assignment().forEach(consumer::position);
  }
}
