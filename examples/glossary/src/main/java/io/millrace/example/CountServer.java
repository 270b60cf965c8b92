package io.millrace.example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Objects;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyQueryMetadata;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.errors.InvalidStateStoreException;
import org.apache.kafka.streams.state.HostInfo;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;

/** Answers {@code GET /WORD} with the word's count, or redirects to the instance that has it. */
record CountServer(KafkaStreams streams, HostInfo self) {
    void start() throws IOException {
        HttpServer server = HttpServer.create(new InetSocketAddress(self.host(), self.port()), 0);
        server.createContext("/", exchange -> {
            try {
                answer(exchange);
            } catch (InvalidStateStoreException notReady) {
                reply(exchange, 503, notReady.getMessage());
            }
        });
        server.start();
    }

    private void answer(HttpExchange exchange) throws IOException {
        String word = exchange.getRequestURI().getPath().substring(1);
        KeyQueryMetadata where = streams.queryMetadataForKey(Glossary.COUNTS, word, new StringSerializer());
        if (where == null || where.activeHost().equals(HostInfo.unavailable())) {
            reply(exchange, 503, "no instance has this word yet; try again");
            return;
        }
        HostInfo owner = where.activeHost();
        if (!owner.equals(self)) {
            String there = "http://" + owner.host() + ":" + owner.port() + exchange.getRequestURI().getRawPath();
            exchange.getResponseHeaders().set("Location", there);
            reply(exchange, 307, there);
            return;
        }
        ReadOnlyKeyValueStore<String, Long> counts = streams.store(StoreQueryParameters
            .fromNameAndType(Glossary.COUNTS, QueryableStoreTypes.<String, Long>keyValueStore())
            .withPartition(where.partition()));
        reply(exchange, 200, Objects.toString(counts.get(word), "0"));
    }

    private static void reply(HttpExchange exchange, int status, String text) throws IOException {
        byte[] body = (text + "\n").getBytes(UTF_8);
        try (exchange) {
            exchange.getResponseHeaders().set("Content-Type", "text/plain; charset=utf-8");
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
        }
    }
}
