import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/**
 * Both jobs of docs/performance.md on Kafka Streams, with exactly-once processing.
 *
 * <p>Arguments: JOB BROKERS APP_ID STATE_DIR THREADS. A system property {@code streams.KEY} overrides the setting KEY.
 */
public class StreamsPeer {
  static final ObjectMapper JSON = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
  static final int COMMIT_INTERVAL_MS = 1000;
  static final int PARTITION_COUNT = 4;
  static final String OVERRIDE_PREFIX = "streams.";

  public static void main(String[] args) {
    boolean isAdsJob = args[0].equals("ads");
    String appId = args[2];
    Properties settings = new Properties();
    settings.put("application.id", appId);
    settings.put("bootstrap.servers", args[1]);
    settings.put("state.dir", args[3]);
    settings.put("num.stream.threads", args[4]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", COMMIT_INTERVAL_MS);
    // The record cache speeds up the labor job, whose keys repeat, but halves the throughput of the ads job.
    settings.put("statestore.cache.max.bytes", isAdsJob ? 0 : 256L << 20);
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("producer.compression.type", "lz4");
    settings.put("producer.batch.size", 256 << 10);
    settings.put("consumer.max.poll.records", 10_000);
    settings.put("rocksdb.config.setter", RocksDbTuning.class);
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.startsWith(OVERRIDE_PREFIX)) {
        settings.put(name.substring(OVERRIDE_PREFIX.length()), System.getProperty(name));
      }
    }
    new KafkaStreams(isAdsJob ? buildAdsTopology(appId) : buildLaborTopology(appId), settings).start();
  }

  static Topology buildAdsTopology(String appId) {
    StreamsBuilder builder = new StreamsBuilder().addStateStore(createStore("users"));
    repartitionInput(builder, appId + ".ad-events", UserScoreProcessor::decodeEvent)
        .process(UserScoreProcessor::new, "users")
        .to(appId + ".user-scores");
    return builder.build();
  }

  static Topology buildLaborTopology(String appId) {
    StreamsBuilder builder = new StreamsBuilder()
        .addStateStore(createStore("jobs"))
        .addStateStore(createStore("workers"))
        .addStateStore(createStore("employers"));
    // A value starts with {"job_id" or {"worker_id", so its third byte selects the topic.
    repartitionInput(builder, appId + ".applications", WorkerRatingProcessor::decodeEvent)
        .process(WorkerRatingProcessor::new, "jobs", "workers", "employers")
        .to((_, value, _) -> appId + (value[2] == 'j' ? ".job-scores" : ".worker-scores"));
    return builder.build();
  }

  public static class RocksDbTuning implements RocksDBConfigSetter {
    @Override
    public void setConfig(String storeName, org.rocksdb.Options options, Map<String, Object> settings) {
      options.setMemtableWholeKeyFiltering(true).setMemtablePrefixBloomSizeRatio(0.1);
      options.setCompressionType(org.rocksdb.CompressionType.LZ4_COMPRESSION);
    }

    @Override
    public void close(String storeName, org.rocksdb.Options options) {}
  }

  static StoreBuilder<KeyValueStore<String, byte[]>> createStore(String name) {
    return Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), Serdes.String(), Serdes.ByteArray())
        .withCachingEnabled();
  }

  /** Converts a JSON event to its repartitioning key and a compact binary value. */
  interface EventDecoder {
    KeyValue<String, byte[]> decodeEvent(byte[] json) throws IOException;
  }

  static KStream<String, byte[]> repartitionInput(StreamsBuilder builder, String topic, EventDecoder decoder) {
    return builder.<String, byte[]>stream(topic)
        .map((_, json) -> {
          try {
            return decoder.decodeEvent(json);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        })
        .repartition(Repartitioned.numberOfPartitions(PARTITION_COUNT));
  }

  static byte[] encodeJson(Object value) {
    try {
      return JSON.writeValueAsBytes(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Appends {@code text} as UTF-8 after a one-byte length, and returns {@code buffer}. */
  static ByteBuffer putString(ByteBuffer buffer, String text) {
    byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
    return buffer.put((byte) bytes.length).put(bytes);
  }

  static String getString(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.get()];
    buffer.get(bytes);
    return new String(bytes, StandardCharsets.UTF_8);
  }

  static byte[] copyWrittenBytes(ByteBuffer buffer) {
    return Arrays.copyOf(buffer.array(), buffer.position());
  }

  /**
   * The ads job. A user's row has the event count, the events with the newest first, and the first event's features.
   * An event has its time, the hashes of its id and its line item, a conversion flag, and its value or cost.
   */
  static class UserScoreProcessor extends ContextualProcessor<String, byte[], String, byte[]> {
    record AdEvent(String event_id, String ts, String type, String user_id, String line_item_id,
                   String category, double cost, double value, Map<String, Object> features) {}

    record UserScore(double score) {}

    static final ObjectReader READER = JSON.readerFor(AdEvent.class);
    static final int HEADER_BYTES = Integer.BYTES;
    static final int EVENT_BYTES = 25;
    static final int ID_OFFSET = 8;
    static final int LINE_ITEM_OFFSET = 12;
    static final int CONVERSION_FLAG_OFFSET = 16;
    static final int AMOUNT_OFFSET = 17;
    static final double MIN_COST = 0.001;

    KeyValueStore<String, byte[]> userStore;

    static KeyValue<String, byte[]> decodeEvent(byte[] json) throws IOException {
      AdEvent event = READER.readValue(json);
      byte[] features = encodeJson(event.features);
      boolean isConversion = event.type.equals("conversion");
      ByteBuffer buffer = ByteBuffer.allocate(EVENT_BYTES + features.length)
          .putLong(Instant.parse(event.ts).toEpochMilli())
          .putInt(event.event_id.hashCode())
          .putInt(event.line_item_id.hashCode())
          .put((byte) (isConversion ? 1 : 0))
          .putDouble(isConversion ? event.value : event.cost)
          .put(features);
      return KeyValue.pair(event.category + "|" + event.user_id, buffer.array());
    }

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
      super.init(context);
      userStore = context.getStateStore("users");
    }

    @Override
    public void process(Record<String, byte[]> record) {
      byte[] event = record.value();
      byte[] storedBytes = userStore.get(record.key());
      ByteBuffer row;
      if (storedBytes == null) {
        row = ByteBuffer.allocate(HEADER_BYTES + event.length).putInt(1).put(event);
      } else {
        ByteBuffer storedRow = ByteBuffer.wrap(storedBytes);
        int idHash = ByteBuffer.wrap(event).getInt(ID_OFFSET);
        int eventCount = storedRow.getInt();
        for (int index = 0; index < eventCount; index++) {
          if (storedRow.getInt(HEADER_BYTES + index * EVENT_BYTES + ID_OFFSET) == idHash) {
            return; // A duplicate.
          }
        }
        row = ByteBuffer.allocate(storedBytes.length + EVENT_BYTES)
            .putInt(eventCount + 1)
            .put(event, 0, EVENT_BYTES)
            .put(storedRow);
      }
      userStore.put(record.key(), row.array());
      double score = computeScore(row);
      if (score > 0) {
        context().forward(record.withValue(encodeJson(new UserScore(score))));
      }
    }

    /** Returns the sum, over the user's conversions, of the value divided by their cost on that line item. */
    static double computeScore(ByteBuffer row) {
      int endOffset = HEADER_BYTES + row.getInt(0) * EVENT_BYTES;
      double score = 0;
      for (int offset = HEADER_BYTES; offset < endOffset; offset += EVENT_BYTES) {
        if (row.get(offset + CONVERSION_FLAG_OFFSET) == 0) {
          continue;
        }
        int lineItemHash = row.getInt(offset + LINE_ITEM_OFFSET);
        double cost = 0;
        for (int otherOffset = HEADER_BYTES; otherOffset < endOffset; otherOffset += EVENT_BYTES) {
          boolean isExposure = row.get(otherOffset + CONVERSION_FLAG_OFFSET) == 0;
          if (isExposure && row.getInt(otherOffset + LINE_ITEM_OFFSET) == lineItemHash) {
            cost += row.getDouble(otherOffset + AMOUNT_OFFSET);
          }
        }
        if (cost > 0) {
          score += row.getDouble(offset + AMOUNT_OFFSET) / Math.max(cost, MIN_COST);
        }
      }
      return score;
    }
  }

  /**
   * The labor job. Each event reverts its job's rating changes and recomputes them with the Elo model. Changed scores
   * are forwarded once per commit interval.
   */
  static class WorkerRatingProcessor extends ContextualProcessor<String, byte[], String, byte[]> {
    record Application(String ts, String job_id, String worker_id, String employer_id, String action, String market) {}

    record WorkerScore(String worker_id, double rating) {}

    record JobScore(String job_id, Double importance, int applicants) {}

    /** {@code level} is an index of ACTIONS, and {@code ratingChange} is what this job has added to the rating. */
    record Applicant(long ts, int level, double ratingChange) {}

    static final ObjectReader READER = JSON.readerFor(Application.class);
    static final List<String> ACTIONS = List.of("reject", "hide", "ignore", "shortlist", "interview", "hire");
    static final int MIN_POSITIVE_LEVEL = ACTIONS.indexOf("shortlist");
    static final double INITIAL_RATING = 1;
    static final double K_FACTOR = 32;

    final Map<String, Object> changedScores = new HashMap<>();
    KeyValueStore<String, byte[]> jobStore;
    KeyValueStore<String, byte[]> workerStore;
    KeyValueStore<String, byte[]> employerStore;

    static KeyValue<String, byte[]> decodeEvent(byte[] json) throws IOException {
      Application event = READER.readValue(json);
      ByteBuffer buffer = ByteBuffer.allocate(json.length)
          .putLong(Instant.parse(event.ts).toEpochMilli())
          .put((byte) ACTIONS.indexOf(event.action));
      putString(buffer, event.job_id);
      putString(buffer, event.worker_id);
      putString(buffer, event.employer_id);
      return KeyValue.pair(event.market, copyWrittenBytes(buffer));
    }

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
      super.init(context);
      jobStore = context.getStateStore("jobs");
      workerStore = context.getStateStore("workers");
      employerStore = context.getStateStore("employers");
      context.schedule(Duration.ofMillis(COMMIT_INTERVAL_MS), PunctuationType.WALL_CLOCK_TIME, nowMs -> {
        changedScores.forEach((key, score) -> context.forward(new Record<>(key, encodeJson(score), nowMs)));
        changedScores.clear();
      });
    }

    @Override
    public void process(Record<String, byte[]> record) {
      ByteBuffer event = ByteBuffer.wrap(record.value());
      long ts = event.getLong();
      int level = event.get();
      String keyPrefix = record.key() + "|";
      String jobId = getString(event);
      String workerId = getString(event);
      String employerId = getString(event);

      // 1. Update the job's applicants, unless the worker has a later action, or a simultaneous one as high.
      ByteBuffer jobRow = readRow(jobStore, keyPrefix + jobId, Double.NaN);
      double oldImportance = jobRow.getDouble();
      Map<String, Applicant> applicantsById = new LinkedHashMap<>();
      while (jobRow.hasRemaining()) {
        applicantsById.put(getString(jobRow), new Applicant(jobRow.getLong(), jobRow.get(), jobRow.getDouble()));
      }
      Applicant previous = applicantsById.get(workerId);
      if (previous != null && (previous.ts > ts || previous.ts == ts && previous.level >= level)) {
        return;
      }
      applicantsById.put(workerId, new Applicant(ts, level, previous == null ? 0 : previous.ratingChange));

      // 2. Compare all pairs of applicants, at their ratings without this job.
      int applicantCount = applicantsById.size();
      String[] workerIds = applicantsById.keySet().toArray(String[]::new);
      Applicant[] applicants = applicantsById.values().toArray(Applicant[]::new);
      double[] ratings = new double[applicantCount];
      double[] strengths = new double[applicantCount];
      double[] residuals = new double[applicantCount];
      for (int index = 0; index < applicantCount; index++) {
        double storedRating = readRow(workerStore, keyPrefix + workerIds[index], INITIAL_RATING).getDouble();
        ratings[index] = storedRating - applicants[index].ratingChange;
        strengths[index] = Math.pow(10, ratings[index] / 400);
      }
      int concordanceSum = 0;
      int pairCount = 0;
      for (int first = 0; first < applicantCount; first++) {
        for (int second = 0; second < first; second++) {
          int outcome = Integer.signum(applicants[first].level - applicants[second].level);
          if (outcome == 0 && applicants[first].level < MIN_POSITIVE_LEVEL) {
            continue;
          }
          double residual = 0.5 + 0.5 * outcome - strengths[first] / (strengths[first] + strengths[second]);
          residuals[first] += residual;
          residuals[second] -= residual;
          if (outcome != 0 && Math.abs(ratings[first] - ratings[second]) > 1e-9) {
            concordanceSum += outcome * (int) Math.signum(ratings[first] - ratings[second]);
            pairCount++;
          }
        }
      }
      double importance = (double) concordanceSum / pairCount;

      // 3. Apply the rating changes, scaled by the employer's weight, and store the job.
      double employerWeight = replaceJobImportance(keyPrefix + employerId, oldImportance, importance);
      double stepSize = K_FACTOR / Math.max(applicantCount - 1, 1) * employerWeight;
      ByteBuffer newJobRow = ByteBuffer.allocate(jobRow.limit() + record.value().length + 16).putDouble(importance);
      for (int index = 0; index < applicantCount; index++) {
        Applicant applicant = applicants[index];
        double ratingChange = stepSize * residuals[index];
        putString(newJobRow, workerIds[index]);
        newJobRow.putLong(applicant.ts).put((byte) applicant.level).putDouble(ratingChange);
        if (ratingChange != applicant.ratingChange || workerIds[index].equals(workerId)) {
          String workerKey = keyPrefix + workerIds[index];
          double rating = ratings[index] + ratingChange;
          workerStore.put(workerKey, encodeDoubles(rating));
          changedScores.put(workerKey, new WorkerScore(workerIds[index], Math.round(rating * 100) / 100.0));
        }
      }
      jobStore.put(keyPrefix + jobId, copyWrittenBytes(newJobRow));
      changedScores.put(keyPrefix + jobId, new JobScore(jobId, pairCount > 0 ? importance : null, applicantCount));
    }

    /** Replaces one job's importance, or NaN for none, in an employer's mean. Returns the weight without that job. */
    double replaceJobImportance(String employerKey, double oldImportance, double newImportance) {
      ByteBuffer employerRow = readRow(employerStore, employerKey, 1, 1);
      double importanceSum = employerRow.getDouble();
      double jobCount = employerRow.getDouble();
      if (!Double.isNaN(oldImportance)) {
        importanceSum -= oldImportance;
        jobCount--;
      }
      double weight = Math.max(0, importanceSum / jobCount);
      if (!Double.isNaN(newImportance)) {
        importanceSum += newImportance;
        jobCount++;
      }
      employerStore.put(employerKey, encodeDoubles(importanceSum, jobCount));
      return weight;
    }

    static ByteBuffer readRow(KeyValueStore<String, byte[]> store, String key, double... defaultValues) {
      byte[] row = store.get(key);
      return ByteBuffer.wrap(row == null ? encodeDoubles(defaultValues) : row);
    }

    static byte[] encodeDoubles(double... values) {
      ByteBuffer buffer = ByteBuffer.allocate(Double.BYTES * values.length);
      for (double value : values) {
        buffer.putDouble(value);
      }
      return buffer.array();
    }
  }
}
