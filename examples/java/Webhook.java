// A pod webhook that gives each pod a team label, and refuses pods that run as root.
//
// It speaks plain HTTP, which whdev accepts. In a cluster it needs TLS. It runs on
// Java 17 or later with no build, so it reads JSON by itself; use a library in your own.
import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

public class Webhook {
  static final String ALLOWED = "\"allowed\": true";

  static String mutate(Object pod) {
    if (Json.at(pod, "metadata", "labels", "team") != null) return ALLOWED;
    // A patch cannot add below a map that is not there.
    String patch = Json.at(pod, "metadata", "labels") == null
        ? "[{\"op\": \"add\", \"path\": \"/metadata/labels\", \"value\": {\"team\": \"unknown\"}}]"
        : "[{\"op\": \"add\", \"path\": \"/metadata/labels/team\", \"value\": \"unknown\"}]";
    String encoded = Base64.getEncoder().encodeToString(patch.getBytes(UTF_8));
    return ALLOWED + ", \"patchType\": \"JSONPatch\", \"patch\": \"" + encoded + "\"";
  }

  static String validate(Object pod) {
    Object user = Json.at(pod, "spec", "securityContext", "runAsUser");
    if ("0".equals(user)) return "\"allowed\": false, \"status\": {\"message\": \"pods may not run as root\"}";
    return ALLOWED;
  }

  static void serve(HttpExchange exchange, Function<Object, String> decide) throws IOException {
    try {
      Object review = new Json(new String(exchange.getRequestBody().readAllBytes(), UTF_8)).read();
      byte[] body = "{\"apiVersion\": \"%s\", \"kind\": \"AdmissionReview\", \"response\": {\"uid\": \"%s\", %s}}"
          .formatted(Json.at(review, "apiVersion"), Json.at(review, "request", "uid"), decide.apply(Json.at(review, "request", "object")))
          .getBytes(UTF_8);
      exchange.getResponseHeaders().set("Content-Type", "application/json");
      exchange.sendResponseHeaders(200, body.length);
      exchange.getResponseBody().write(body);
    } catch (RuntimeException error) {
      error.printStackTrace(); // the server itself would close the connection without a word
      exchange.sendResponseHeaders(500, -1);
    } finally {
      exchange.close();
    }
  }

  public static void main(String[] args) throws IOException {
    System.setProperty("sun.net.httpserver.nodelay", "true"); // or each answer waits 40 ms for an ACK
    int port = Integer.parseInt(System.getenv().getOrDefault("WHDEV_PORT", "9443"));
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
    server.createContext("/mutate", exchange -> serve(exchange, Webhook::mutate));
    server.createContext("/validate", exchange -> serve(exchange, Webhook::validate));
    server.start();
  }
}

/** Reads valid JSON into maps, lists and the text of each other value, with its escapes left as they are. */
class Json {
  private static final Pattern TOKEN = Pattern.compile("\"((?:[^\"\\\\]++|\\\\.)*+)\"|[\\[\\]{}]|[^\\s\\[\\]{},:]+");
  private final Matcher tokens;

  Json(String text) {
    tokens = TOKEN.matcher(text);
  }

  static Object at(Object value, String... keys) {
    for (String key : keys) value = value instanceof Map<?, ?> object ? object.get(key) : null;
    return value;
  }

  Object read() {
    tokens.find();
    return current();
  }

  private Object current() {
    if (tokens.group().equals("{")) {
      Map<String, Object> object = new HashMap<>();
      while (tokens.find() && !tokens.group().equals("}")) object.put(tokens.group(1), read());
      return object;
    }
    if (tokens.group().equals("[")) {
      List<Object> list = new ArrayList<>();
      while (tokens.find() && !tokens.group().equals("]")) list.add(current());
      return list;
    }
    if (tokens.group(1) != null) return tokens.group(1);
    return tokens.group().equals("null") ? null : tokens.group();
  }
}
