package io.millrace.containers;

import com.github.dockerjava.api.command.InspectContainerResponse;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.testcontainers.containers.wait.strategy.LogMessageWaitStrategy;
import org.testcontainers.images.builder.Transferable;
import org.testcontainers.kafka.KafkaContainer;
import org.testcontainers.shaded.com.fasterxml.jackson.databind.ObjectMapper;
import org.testcontainers.utility.DockerImageName;

/** Prints what Testcontainers' KafkaContainer would have an engine do, for a test that has none. */
public final class Recorder extends KafkaContainer {
  private final Map<String, Object> told = new HashMap<>();

  private Recorder(String image) {
    super(DockerImageName.parse(image).asCompatibleSubstituteFor("apache/kafka"));
  }

  /** Takes the image's name. */
  public static void main(String[] args) throws IOException, ReflectiveOperationException {
    ObjectMapper json = new ObjectMapper();
    Recorder container = new Recorder(args[0]);
    container.configure();
    container.containerIsStarting(
        json.readValue("{\"Config\": {\"Hostname\": \"broker\"}}", InspectContainerResponse.class));
    var pattern = LogMessageWaitStrategy.class.getDeclaredField("regEx");
    pattern.setAccessible(true);
    container.told.put("expected", pattern.get(container.getWaitStrategy()));
    container.told.put("command", container.getCommandParts());
    container.told.put("environment", container.getEnv());
    System.out.println(json.writeValueAsString(container.told));
  }

  @Override
  public String getHost() {
    return "localhost";
  }

  @Override
  public Integer getMappedPort(int port) {
    return 32768;
  }

  @Override
  public void copyFileToContainer(Transferable file, String path) {
    told.put("path", path);
    told.put("script", new String(file.getBytes(), StandardCharsets.UTF_8));
  }
}
