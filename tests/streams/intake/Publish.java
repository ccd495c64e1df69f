import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publishes a file's lines, each "codec TAB topic TAB key TAB value", with Kafka's own client. */
public class Publish {
    public static void main(String[] args) throws Exception {
        Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
        for (String line : Files.readAllLines(Path.of(args[1]), StandardCharsets.UTF_8)) {
            String[] parts = line.split("\t");
            producers
                .computeIfAbsent(parts[0], codec -> new KafkaProducer<>(
                    Map.of("bootstrap.servers", args[0], "compression.type", codec),
                    new StringSerializer(),
                    new StringSerializer()))
                .send(new ProducerRecord<>(parts[1], parts[2].isEmpty() ? null : parts[2], parts[3]));
        }
        producers.values().forEach(KafkaProducer::close);
    }
}
