import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;

/** Takes a number of changes from Debezium, and exits. Arguments: the port, the database, and that number. */
public class CountChanges {
    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.putAll(Map.of(
            "name", "bench", "topic.prefix", "bench",
            "connector.class", "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "database.hostname", "127.0.0.1", "database.port", arguments[0], "database.dbname", arguments[1],
            "database.user", "postgres", "database.password", System.getenv("PGPASSWORD")));
        settings.putAll(Map.of(
            "plugin.name", "pgoutput", "slot.name", "debezium", "publication.name", "peers",
            "snapshot.mode", "no_data", "tombstones.on.delete", "false",
            "max.batch.size", "20480", "max.queue.size", "81920", "poll.interval.ms", "10"));
        AtomicLong left = new AtomicLong(Long.parseLong(arguments[2]));
        DebeziumEngine.create(Connect.class)
            .using(settings)
            .notifying((changes, committer) -> {
                if (left.addAndGet(-changes.size()) <= 0) Runtime.getRuntime().halt(0);
            })
            .using((succeeded, message, error) -> System.err.println(message))
            .build()
            .run();
        Runtime.getRuntime().halt(1);
    }
}
