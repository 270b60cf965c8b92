package io.millrace.test.spring;

import io.millrace.test.MillraceBroker;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.CreateTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.KafkaException;

/** Creates a test's topics, and remembers them. It needs only Kafka's clients. */
final class Topics {
  final int partitions;
  final Set<String> names = ConcurrentHashMap.newKeySet();
  volatile Duration timeout = Duration.ofSeconds(10);
  private final MillraceBroker broker;

  Topics(MillraceBroker broker, int partitions) {
    this.broker = broker;
    this.partitions = partitions;
  }

  NewTopic[] describe(String... topics) {
    return Arrays.stream(topics)
        .map(name -> new NewTopic(name, Optional.of(partitions), Optional.empty()))
        .toArray(NewTopic[]::new);
  }

  void createAll(String... topics) {
    createAll(describe(topics));
  }

  void createAll(NewTopic... topics) {
    create(topics)
        .forEach(
            (name, failure) -> {
              if (failure != null) {
                throw new KafkaException("cannot create topic " + name, failure);
              }
            });
  }

  /** Returns each topic's failure, or null. */
  Map<String, Exception> create(NewTopic... topics) {
    Map<String, Exception> failures = new HashMap<>();
    if (topics.length == 0) {
      return failures;
    }
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", broker.bootstrapServers()))) {
      CreateTopicsOptions options = new CreateTopicsOptions().timeoutMs((int) timeout.toMillis());
      for (var outcome : admin.createTopics(List.of(topics), options).values().entrySet()) {
        try {
          outcome.getValue().get();
          names.add(outcome.getKey());
          failures.put(outcome.getKey(), null);
        } catch (ExecutionException e) {
          failures.put(outcome.getKey(), e);
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new KafkaException("interrupted while creating topics", e);
    }
    return failures;
  }
}
