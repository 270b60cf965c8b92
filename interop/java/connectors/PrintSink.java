import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** Prints each record's value on the worker's stdout. */
public class PrintSink extends SinkConnector {
    @Override public String version() { return "1"; }
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public Class<? extends Task> taskClass() { return Printer.class; }
    @Override public List<Map<String, String>> taskConfigs(int maxTasks) { return Collections.nCopies(maxTasks, Map.of("topics", "numbers")); }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}

    public static class Printer extends SinkTask {
        @Override public String version() { return "1"; }
        @Override public void start(Map<String, String> settings) {}
        @Override public void stop() {}

        @Override
        public void put(Collection<SinkRecord> records) {
            records.forEach(record -> System.out.println("sink " + record.value()));
        }
    }
}
