import java.util.Map;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.fluss.config.Configuration;
import org.apache.fluss.flink.tiering.LakeTieringJobBuilder;

/** Runs Fluss's tiering job in an embedded Flink on loopback: FILE, which holds its settings. */
public final class Tiering {
  public static void main(String[] args) throws Exception {
    var settings = new java.util.HashMap<String, String>();
    for (String line : java.nio.file.Files.readAllLines(java.nio.file.Path.of(args[0]))) {
      String[] setting = line.split(": ", 2);
      settings.put(setting[0], setting[1]);
    }
    String format = settings.get("datalake.format");
    String prefix = "datalake." + format + ".";
    var lake = new Configuration();
    settings.forEach((key, value) -> {
      if (key.startsWith(prefix)) {
        lake.setString(key.substring(prefix.length()), value);
      }
    });
    var fluss = Configuration.fromMap(settings);

    var flink = org.apache.flink.configuration.Configuration.fromMap(Map.of(
        "parallelism.default", "1",
        "restart-strategy.type", "exponential-delay",
        "jobmanager.execution.failover-strategy", "full",
        "rest.address", "127.0.0.1",
        "rest.bind-address", "127.0.0.1",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1"));
    var environment = StreamExecutionEnvironment.createLocalEnvironment(flink);
    var job = LakeTieringJobBuilder.newBuilder(environment, fluss, lake, new Configuration(), format).build();
    System.out.println("The tiering job has started.");
    job.getJobExecutionResult().get();
  }
}
