package io.millrace.suite;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.streams.StreamsConfig;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs one class, and writes a line for each test: its outcome, its name and any cause. */
public final class RunClass implements TestExecutionListener {
  private static final String PACKAGE = "org.apache.kafka.streams.integration.";

  private final String className;
  private final PrintStream results;

  private RunClass(String className, PrintStream results) {
    this.className = className;
    this.results = results;
  }

  /**
   * Takes CLASS or CLASS.METHOD, the group protocol of tests that choose none, the file to write
   * and the list of exceptions.
   */
  public static void main(String[] args) throws IOException {
    String className = args[0].split("[.]")[0];
    if (!"classic".equals(args[1])) {
      setDefaultProtocol(StreamsConfig.configDef().configKeys().get("group.protocol"), args[1]);
      // Under that protocol only the broker's setting counts.
      if (mentions(className, "num.standby.replicas")) {
        System.setProperty("suite.standbys", "1");
      }
    }
    List<String> exceptions = Files.readAllLines(Path.of(args[3]));
    boolean fits =
        "classic".equals(args[1])
            || followsDefault(className) && !exceptions.contains("classic-only\t" + className);
    PostDiscoveryFilter wanted =
        test -> {
          String name = className + "." + method(test.getSource());
          boolean chosen = args[0].equals(className) || args[0].equals(name);
          return FilterResult.includedIf(fits && chosen && !exceptions.contains("never\t" + name));
        };
    try (PrintStream results = new PrintStream(args[2], StandardCharsets.UTF_8)) {
      LauncherFactory.create()
          .execute(
              LauncherDiscoveryRequestBuilder.request()
                  .selectors(DiscoverySelectors.selectClass(PACKAGE + className))
                  .filters(wanted)
                  .build(),
              new RunClass(className, results));
    }
    // Some tests leave threads running.
    Runtime.getRuntime().halt(0);
  }

  /** Whether a class uses a broker, and chooses no protocol of its own. */
  private static boolean followsDefault(String className) throws IOException {
    return (mentions(className, "EmbeddedKafkaCluster") || mentions(className, "TestBase"))
        && !mentions(className, "group.protocol");
  }

  private static boolean mentions(String className, String text) throws IOException {
    String file = (PACKAGE + className).replace('.', '/') + ".class";
    try (var code = ClassLoader.getSystemResourceAsStream(file)) {
      return new String(code.readAllBytes(), StandardCharsets.ISO_8859_1).contains(text);
    }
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

  private static String method(Optional<TestSource> source) {
    return source
        .filter(MethodSource.class::isInstance)
        .map(found -> ((MethodSource) found).getMethodName())
        .orElse("*");
  }

  private void write(String outcome, TestIdentifier test, String cause) {
    String method = method(test.getSource());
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
