// Kafka Streams joining clicks to impressions, dropping copies, and counting both by arm.
//
// exactly-once  promises what adpick does: it repartitions by decision id, keeps its state in
//               RocksDB, and commits in transactions.
// in-memory     trusts the producer's keys, keeps its state on the heap, and may count an event
//               twice after a crash.
//
// Either has less to do than adpick: it validates nothing, and keeps totals in place of replicates.
//
// java --class-path 'lib/*' Join.java BOOTSTRAP FOLDER IMPRESSIONS_TOPIC CLICKS_TOPIC MODE

import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

static final Duration WINDOW_AND_GRACE = Duration.ofSeconds(1800 + 600);
static final ObjectReader EVENTS = new ObjectMapper().readerFor(Event.class);

@JsonIgnoreProperties(ignoreUnknown = true)
record Event(@JsonProperty("decision_id") String id, String experiment, String arm) {
    static Event parse(byte[] json) {
        try {
            return EVENTS.readValue(json);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}

/** What has come for one decision. The arm is empty until its impression has. */
record Seen(long sinceMs, boolean clicked, String arm) {
    byte[] encode() {
        var name = arm.getBytes(StandardCharsets.UTF_8);
        var buffer = ByteBuffer.allocate(9 + name.length);
        return buffer.putLong(sinceMs).put((byte) (clicked ? 1 : 0)).put(name).array();
    }

    static Seen decode(byte[] stored) {
        var arm = new String(stored, 9, stored.length - 9, StandardCharsets.UTF_8);
        return new Seen(ByteBuffer.wrap(stored).getLong(), stored[8] == 1, arm);
    }
}

static class Joiner implements Processor<String, byte[], Void, Void> {
    // Only to tell the benchmark when the work is done, and that it was done right.
    static volatile long read, impressions, clicks;

    KeyValueStore<String, byte[]> decisions;
    KeyValueStore<String, Long> totals;

    @Override
    public void init(ProcessorContext<Void, Void> context) {
        decisions = context.getStateStore("decisions");
        totals = context.getStateStore("totals");
        context.schedule(WINDOW_AND_GRACE, PunctuationType.STREAM_TIME, this::expire);
    }

    @Override
    public void process(Record<String, byte[]> record) {
        var event = Event.parse(record.value());
        var stored = decisions.get(record.key());
        var before = stored == null ? new Seen(record.timestamp(), false, "") : Seen.decode(stored);
        var isImpression = event.arm() != null;
        if (isImpression ? before.arm().isEmpty() : !before.clicked()) {
            var arm = isImpression ? event.experiment() + "/" + event.arm() : before.arm();
            var after = new Seen(before.sinceMs(), before.clicked() || !isImpression, arm);
            decisions.put(record.key(), after.encode());
            if (isImpression) {
                count(arm + "/impressions");
                impressions++;
            }
            if (after.clicked() && !arm.isEmpty()) {
                count(arm + "/clicks");
                clicks++;
            }
        }
        read++;
    }

    void count(String key) {
        totals.put(key, Objects.requireNonNullElse(totals.get(key), 0L) + 1);
    }

    void expire(long nowMs) {
        try (var all = decisions.all()) {
            all.forEachRemaining(each -> {
                if (Seen.decode(each.value).sinceMs() < nowMs - WINDOW_AND_GRACE.toMillis()) {
                    decisions.delete(each.key);
                }
            });
        }
    }
}

void main(String[] args) throws InterruptedException {
    var exactlyOnce = args[4].equals("exactly-once");
    var builder = new StreamsBuilder();
    var supplier = exactlyOnce
        ? Stores.persistentKeyValueStore("decisions")
        : Stores.inMemoryKeyValueStore("decisions");
    var decisions = Stores.keyValueStoreBuilder(supplier, Serdes.String(), Serdes.ByteArray());
    // The record cache pays for keys that repeat, as arms do and decision ids do not.
    var totals = Stores.keyValueStoreBuilder(
        Stores.inMemoryKeyValueStore("totals"), Serdes.String(), Serdes.Long());
    builder.addStateStore(decisions).addStateStore(totals.withCachingEnabled());

    var events = builder.stream(
        List.of(args[2], args[3]), Consumed.with(Serdes.String(), Serdes.ByteArray()));
    if (exactlyOnce) {
        events = events
            .selectKey((_, json) -> Event.parse(json).id())
            .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()));
    }
    events.process(Joiner::new, "decisions", "totals");

    var config = new Properties();
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, "streams-peer-" + args[4]);
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    config.put(StreamsConfig.STATE_DIR_CONFIG, args[1]);
    if (exactlyOnce) {
        config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    }
    new KafkaStreams(builder.build(), config).start();

    for (var told = ""; ; Thread.sleep(50)) {
        var now = "read " + Joiner.read + ", counted " + Joiner.impressions + " " + Joiner.clicks;
        if (!now.equals(told)) {
            IO.println(told = now);
        }
    }
}
