import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;

/** Apache's older client, which compresses any body of 4 KiB or more. It sends one body in each of its formats. */
public final class ClassicProducer {
    private static final int TIMEOUT_MILLISECONDS = 30_000;

    /** The words are NAME_SERVER TOPIC BODY. It halts, because an orderly end would wait for the client's threads. */
    public static void main(String[] words) {
        int status = 0;
        try {
            send(words[0], words[1], words[2]);
        } catch (Exception failure) {
            failure.printStackTrace();
            status = 1;
        }
        Runtime.getRuntime().halt(status);
    }

    private static void send(String nameServer, String topic, String body) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("classic");
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(TIMEOUT_MILLISECONDS);
        producer.start();
        for (CompressionType type : CompressionType.values()) {
            producer.setCompressType(type);
            producer.send(new Message(topic, body.getBytes(StandardCharsets.UTF_8)));
        }
    }
}
