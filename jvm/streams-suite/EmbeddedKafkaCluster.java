package org.apache.kafka.streams.integration.utils;

import io.millrace.test.MillraceBroker;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.server.util.MockTime;

/**
 * Stands ahead of the suite's class of this name on the class path, and gives its tests Millrace.
 * It has only the members that they use.
 */
public class EmbeddedKafkaCluster {
  /** What the suite's tests take for granted of their brokers. */
  private static final Map<String, String> EXPECTED =
      Map.of(
          "group.min.session.timeout.ms", "0",
          "group.streams.min.session.timeout.ms", "100",
          "group.streams.min.heartbeat.interval.ms", "100",
          "offsets.topic.num.partitions", "5",
          "transaction.state.log.num.partitions", "5");

  public final MockTime time;
  private final MillraceBroker.Builder builder = MillraceBroker.builder();
  private MillraceBroker broker;

  public EmbeddedKafkaCluster(int nodes) {
    this(nodes, new Properties());
  }

  public EmbeddedKafkaCluster(int nodes, Properties settings) {
    this(nodes, settings, Map.of());
  }

  public EmbeddedKafkaCluster(int nodes, Properties settings, long millis) {
    this(nodes, settings, Map.of(), millis, System.nanoTime());
  }

  public EmbeddedKafkaCluster(
      int nodes, Properties settings, Map<Integer, Map<String, String>> byNode) {
    this(nodes, settings, byNode, System.currentTimeMillis(), System.nanoTime());
  }

  /** The suite counts its nodes from 0. */
  public EmbeddedKafkaCluster(
      int nodes,
      Properties settings,
      Map<Integer, Map<String, String>> byNode,
      long millis,
      long nanos) {
    time = new MockTime(millis, nanos);
    builder.nodes(nodes);
    for (int id = 0; id < nodes; id++) {
      builder.set(id + 1, "node.id", id);
    }
    EXPECTED.forEach(builder::set);
    builder.set("group.streams.num.standby.replicas", Integer.getInteger("suite.standbys", 0));
    settings.forEach((name, value) -> builder.set(name.toString(), value));
    byNode.forEach((id, own) -> own.forEach((name, value) -> builder.set(id + 1, name, value)));
  }

  public void start() {
    broker = builder.start();
  }

  /** Some tests stop a cluster that they never started. */
  public void stop() {
    if (broker != null) {
      broker.close();
    }
  }

  public String bootstrapServers() {
    return broker.bootstrapServers();
  }

  public Admin createAdminClient() {
    return Admin.create(Map.of("bootstrap.servers", bootstrapServers()));
  }

  public void createTopics(String... names) {
    List.of(names).forEach(this::createTopic);
  }

  public void createTopic(String name) {
    createTopic(name, 1);
  }

  public void createTopic(String name, int partitions) {
    createTopic(name, partitions, 1);
  }

  public void createTopic(String name, int partitions, int replicas) {
    createTopic(name, partitions, replicas, Map.of());
  }

  public void createTopic(String name, int partitions, int replicas, Map<String, String> settings) {
    NewTopic topic = new NewTopic(name, partitions, (short) replicas).configs(settings);
    call(admin -> admin.createTopics(List.of(topic)).all());
  }

  public void deleteTopic(String name) {
    deleteTopics(name);
  }

  public void deleteTopics(String... names) {
    call(admin -> admin.deleteTopics(Set.copyOf(List.of(names))).all());
  }

  public void deleteAllTopics() {
    deleteTopics(call(admin -> admin.listTopics().names()).toArray(String[]::new));
  }

  public Set<String> getAllTopicsInCluster() {
    return call(admin -> admin.listTopics(new ListTopicsOptions().listInternal(true)).names());
  }

  /** Returns the settings that are the topic's own. */
  public Properties getLogConfig(String topic) {
    ConfigResource resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    Properties own = new Properties();
    call(admin -> admin.describeConfigs(List.of(resource)).all()).get(resource).entries().stream()
        .filter(entry -> entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG)
        .forEach(entry -> own.put(entry.name(), entry.value()));
    return own;
  }

  public void setGroupSessionTimeout(String group, int millis) {
    setForGroup(group, "streams.session.timeout.ms", millis);
  }

  public void setGroupHeartbeatTimeout(String group, int millis) {
    setForGroup(group, "streams.heartbeat.interval.ms", millis);
  }

  public void setGroupStandbyReplicas(String group, int standbys) {
    setForGroup(group, "streams.num.standby.replicas", standbys);
  }

  public void setGroupStreamsInitialRebalanceDelay(String group, int millis) {
    setForGroup(group, "streams.initial.rebalance.delay.ms", millis);
  }

  private void setForGroup(String group, String name, int value) {
    ConfigResource resource = new ConfigResource(ConfigResource.Type.GROUP, group);
    AlterConfigOp change =
        new AlterConfigOp(new ConfigEntry(name, Integer.toString(value)), AlterConfigOp.OpType.SET);
    call(admin -> admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all());
  }

  /** Tests create topics that exist, and delete those that do not. */
  private <T> T call(Function<Admin, KafkaFuture<T>> request) {
    try (Admin admin = createAdminClient()) {
      return request.apply(admin).get();
    } catch (ExecutionException e) {
      if (e.getCause() instanceof TopicExistsException
          || e.getCause() instanceof UnknownTopicOrPartitionException) {
        return null;
      }
      throw new IllegalStateException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException(e);
    }
  }
}
