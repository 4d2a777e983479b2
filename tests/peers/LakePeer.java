import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.hadoop.HadoopCatalog;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.responses.LoadTableResponseParser;

/** Other programs around a lake. Each prints one line, and ends when its input closes. */
public final class LakePeer {
  public static void main(String[] args) throws Exception {
    // A server's threads would keep the process alive after a failure.
    try {
      System.out.println(run(args));
      System.in.readAllBytes();
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  private static String run(String[] args) throws IOException {
    switch (args[0]) {
      case "delete": return delete(catalog(args[1]).loadTable(TableIdentifier.of(args[2], args[3])));
      case "rest": return rest(catalog(args[1]), args[2], args[3], args[4]);
      case "hdfs": return hdfs(args[1], args[2]);
      default: throw new IllegalArgumentException(args[0]);
    }
  }

  private static HadoopCatalog catalog(String warehouse) {
    return new HadoopCatalog(new Configuration(), warehouse);
  }

  /** Deletes every third row by deletion vectors, expires the older snapshots, and lists the ids left. */
  private static String delete(Table table) throws IOException {
    table.updateProperties().set("format-version", "3").commit();
    var files = OutputFileFactory.builderFor(table, 1, 1).format(FileFormat.PUFFIN).build();
    var writer = new BaseDVFileWriter(files, path -> null);
    for (var task : table.newScan().planFiles()) {
      for (long row = 0; row < task.file().recordCount(); row += 3) {
        writer.delete(task.file().location(), row, task.spec(), task.partition());
      }
    }
    writer.close();
    var delta = table.newRowDelta();
    writer.result().deleteFiles().forEach(delta::addDeletes);
    delta.commit();
    table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1).commit();
    List<Object> ids = new ArrayList<>();
    IcebergGenerics.read(table).build().forEach(row -> ids.add(row.getField("id")));
    return ids.toString();
  }

  /** A REST catalog on loopback, in which Iceberg's own handler loads tables. */
  private static String rest(HadoopCatalog catalog, String id, String secret, String token) throws IOException {
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.createContext("/v1/", call -> {
      String[] path = call.getRequestURI().getPath().split("/");
      var form = List.of(new String(call.getRequestBody().readAllBytes(), StandardCharsets.UTF_8).split("&"));
      if (path[2].equals("oauth") && form.containsAll(List.of("client_id=" + id, "client_secret=" + secret))) {
        answer(call, 200, "{\"access_token\":\"" + token + "\",\"token_type\":\"bearer\"}");
      } else if (!("Bearer " + token).equals(call.getRequestHeaders().getFirst("Authorization"))) {
        answer(call, 401, "{\"error\":{\"message\":\"who?\",\"type\":\"NotAuthorizedException\",\"code\":401}}");
      } else if (path[2].equals("config")) {
        answer(call, 200, "{\"defaults\":{},\"overrides\":{}}");
      } else {
        var table = CatalogHandlers.loadTable(catalog, TableIdentifier.of(path[3], path[5]));
        answer(call, 200, LoadTableResponseParser.toJson(table));
      }
    });
    server.start();
    return "http://127.0.0.1:" + server.getAddress().getPort();
  }

  private static void answer(HttpExchange call, int status, String json) throws IOException {
    byte[] bytes = json.getBytes(StandardCharsets.UTF_8);
    call.sendResponseHeaders(status, bytes.length);
    call.getResponseBody().write(bytes);
    call.close();
  }

  /** HDFS on loopback, with its files in `home` and a copy of `folder`. Gives the copy's URL. */
  private static String hdfs(String folder, String home) throws IOException {
    var files = new MiniDFSCluster.Builder(new Configuration(), new File(home)).build().getFileSystem();
    files.copyFromLocalFile(new Path(folder), new Path("/w"));
    return "hdfs://127.0.0.1:" + files.getUri().getPort() + "/w";
  }
}
