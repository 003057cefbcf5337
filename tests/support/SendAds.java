import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Produces the JSON Lines of a file in turn as they are and as framed Avro, with Apache's own libraries. */
public class SendAds {
    public static void main(String[] arguments) throws Exception {
        String brokers = arguments[0], jsonTopic = arguments[1], avroTopic = arguments[2];
        Schema schema = new Schema.Parser().parse(arguments[3]);
        byte[] frame = ByteBuffer.allocate(5).put((byte) 0).putInt(Integer.parseInt(arguments[4])).array();
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "compression.type", "lz4");
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            boolean asAvro = false;
            for (String line : Files.readAllLines(Path.of(arguments[5]))) {
                var value = new ByteArrayOutputStream();
                if (asAvro = !asAvro) {
                    Object record = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, line));
                    value.write(frame);
                    new GenericDatumWriter<>(schema).write(record, EncoderFactory.get().directBinaryEncoder(value, null));
                } else {
                    value.write(line.getBytes("UTF-8"));
                }
                byte[] key = Integer.toString(line.hashCode()).getBytes();
                producer.send(new ProducerRecord<>(asAvro ? avroTopic : jsonTopic, key, value.toByteArray()));
            }
        }
    }
}
