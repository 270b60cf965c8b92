package io.millrace.test;

import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.UUID;

/**
 * A Millrace cluster for a test, on free loopback ports and in a temporary directory.
 *
 * <pre>{@code
 * try (var broker = MillraceBroker.start()) {
 *   run(broker.bootstrapServers());
 * }
 * }</pre>
 *
 * <p>Its processes and files go when it is closed or the JVM ends, even by {@code kill -9}. Its
 * warnings go to {@code System.err}. It may be used from any thread.
 */
public final class MillraceBroker implements AutoCloseable {
  private static final Duration DEFAULT_WAIT = Duration.ofSeconds(60);
  private static final long POLL_MILLIS = 20;

  private final Sandbox sandbox;
  private final String bootstrapServers;
  private final String consoleUrl;
  private final Path directory;

  private MillraceBroker(List<String> flags) {
    sandbox = new Sandbox(flags);
    List<String> started;
    try {
      started = sandbox.reply();
    } catch (MillraceException e) {
      sandbox.close();
      throw e;
    }
    bootstrapServers = started.get(0);
    consoleUrl = started.get(1);
    directory = Path.of(started.get(2));
  }

  /** Starts one node, and returns once it serves clients. */
  public static MillraceBroker start() {
    return builder().start();
  }

  /** Describes a cluster with more nodes, or other settings. */
  public static Builder builder() {
    return new Builder();
  }

  /** Returns every node's address, for {@code bootstrap.servers}. A restart does not change it. */
  public String bootstrapServers() {
    return bootstrapServers;
  }

  /** Returns the address of node 1's web console, for a look at a test that is paused. */
  public String consoleUrl() {
    return consoleUrl;
  }

  /**
   * Returns settings for one instance of a Streams application: the streams group protocol, a
   * commit every 100 ms, and a state directory of its own that goes with the broker.
   */
  public Properties streamsProperties(String applicationId) {
    Properties properties = new Properties();
    properties.put("bootstrap.servers", bootstrapServers);
    properties.put("application.id", applicationId);
    properties.put("group.protocol", "streams");
    properties.put("commit.interval.ms", "100");
    properties.put("state.dir", directory.resolve("state-" + UUID.randomUUID()).toString());
    return properties;
  }

  /** As {@link #awaitProcessed(String, Duration)}, for a minute at most. */
  public void awaitProcessed(String groupId) throws InterruptedException {
    awaitProcessed(groupId, DEFAULT_WAIT);
  }

  /**
   * Waits until a Streams application, or any consumer group, has committed every record of its
   * input, that of its repartition topics included. Its output has then been written.
   *
   * @throws MillraceException at the timeout, with what is left to do
   */
  public void awaitProcessed(String groupId, Duration timeout) throws InterruptedException {
    if (groupId.contains("\n") || groupId.contains("\r")) {
      throw new IllegalArgumentException("a group id with a line break cannot be waited for");
    }
    long began = System.nanoTime();
    List<String> left = sandbox.ask("pending " + groupId);
    while (!left.isEmpty()) {
      if (Duration.ofNanos(System.nanoTime() - began).compareTo(timeout) >= 0) {
        throw new MillraceException(
            String.format(
                "%s has not processed its input after %d ms: %s",
                groupId, timeout.toMillis(), left.get(0)));
      }
      Thread.sleep(POLL_MILLIS);
      left = sandbox.ask("pending " + groupId);
    }
  }

  /** Ends a node as {@code kill -9} does. Ids start at 1. */
  public void kill(int nodeId) {
    sandbox.ask("kill " + nodeId);
  }

  /** Ends a node cleanly, after it has handed its partitions over. */
  public void stop(int nodeId) {
    sandbox.ask("stop " + nodeId);
  }

  /**
   * Starts a node again on its data and its ports, after a clean stop if it is running. Returns
   * once it serves clients, or at once while most of the nodes are down.
   */
  public void restart(int nodeId) {
    stop(nodeId);
    sandbox.ask("start " + nodeId);
  }

  /** Ends every node and deletes their data. It may be called again. */
  @Override
  public void close() {
    sandbox.close();
  }

  /** The size and settings of a cluster. */
  public static final class Builder {
    private final List<String> settings = new ArrayList<>();
    private int nodes = 1;

    private Builder() {}

    /** Sets how many nodes there are, from 1 to 9. Each is a broker and a controller. */
    public Builder nodes(int count) {
      nodes = count;
      return this;
    }

    /** Gives every node a setting, by its name in Kafka's {@code server.properties}. */
    public Builder set(String name, Object value) {
      settings.add("--set=0:" + name + "=" + value);
      return this;
    }

    /** Gives one node a setting, such as {@code broker.rack}. Ids start at 1. */
    public Builder set(int nodeId, String name, Object value) {
      if (nodeId < 1) {
        throw new IllegalArgumentException("there is no node " + nodeId + "; ids start at 1");
      }
      settings.add("--set=" + nodeId + ":" + name + "=" + value);
      return this;
    }

    /** Gives every node settings that are written {@code key=value}. */
    public Builder setAll(String... pairs) {
      for (String pair : pairs) {
        String[] parts = pair.split("=", 2);
        if (parts.length < 2) {
          throw new IllegalArgumentException(pair + " is not a setting; write it as key=value");
        }
        set(parts[0].strip(), parts[1].strip());
      }
      return this;
    }

    /**
     * Starts the cluster, and returns once every node serves clients.
     *
     * @throws MillraceException with the broker's own message, if it does not start
     */
    public MillraceBroker start() {
      List<String> flags = new ArrayList<>(settings);
      flags.add("--nodes=" + nodes);
      flags.add("--parent=" + Path.of(System.getProperty("java.io.tmpdir")).toAbsolutePath());
      return new MillraceBroker(flags);
    }
  }
}
