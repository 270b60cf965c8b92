package io.millrace.suite;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.streams.StreamsConfig;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs one class, and writes a line for each test: its outcome, its name and any cause. */
public final class RunClass implements TestExecutionListener {
  private final String className;
  private final PrintStream results;

  private RunClass(String className, PrintStream results) {
    this.className = className;
    this.results = results;
  }

  /** Takes the class, the group protocol of tests that choose none, and the file to write. */
  public static void main(String[] args) throws IOException {
    Map<String, ConfigDef.ConfigKey> keys = StreamsConfig.configDef().configKeys();
    if (!"classic".equals(args[1])) {
      setDefaultProtocol(keys.get("group.protocol"), args[1]);
    }
    try (PrintStream results = new PrintStream(args[2], StandardCharsets.UTF_8)) {
      LauncherFactory.create()
          .execute(
              LauncherDiscoveryRequestBuilder.request()
                  .selectors(DiscoverySelectors.selectClass(args[0]))
                  .build(),
              new RunClass(args[0].substring(args[0].lastIndexOf('.') + 1), results));
    }
    // Some tests leave threads running.
    Runtime.getRuntime().halt(0);
  }

  private static void setDefaultProtocol(ConfigDef.ConfigKey key, String protocol) {
    try {
      var field = ConfigDef.ConfigKey.class.getField("defaultValue");
      field.setAccessible(true);
      field.set(key, protocol);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
    var effective = new StreamsConfig(Map.of("application.id", "a", "bootstrap.servers", "b:1"));
    if (!protocol.equals(effective.getString("group.protocol"))) {
      throw new IllegalStateException("Streams has kept its default protocol");
    }
  }

  @Override
  public void executionSkipped(TestIdentifier test, String reason) {
    write("skipped", test, reason);
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    result.getThrowable().ifPresent(cause -> cause.printStackTrace(System.out));
    String cause = result.getThrowable().map(Throwable::toString).orElse("");
    if (result.getStatus() == TestExecutionResult.Status.FAILED) {
      write("failed", test, cause);
    } else if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
      write("skipped", test, cause);
    } else if (test.isTest()) {
      write("passed", test, "");
    }
  }

  private void write(String outcome, TestIdentifier test, String cause) {
    String method =
        test.getSource()
            .filter(MethodSource.class::isInstance)
            .map(source -> ((MethodSource) source).getMethodName())
            .orElse("*");
    String line =
        String.format(
            "%s\t%s.%s\t%s\t%.300s",
            outcome, className, method, oneLine(test.getDisplayName()), oneLine(cause));
    results.println(line);
    System.out.println(line);
  }

  private static String oneLine(String text) {
    return text.replaceAll("\\s+", " ");
  }
}
