import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** What a sink connector gets for each line of stdin: its fields' types, and then their values as JSON. */
public class Sink {
    public static void main(String[] arguments) {
        JsonConverter reader = new JsonConverter();
        reader.configure(Map.of("schemas.enable", "true"), false);
        JsonConverter writer = new JsonConverter();
        writer.configure(Map.of("schemas.enable", "false"), false);
        for (Scanner lines = new Scanner(System.in, StandardCharsets.UTF_8); lines.hasNextLine(); ) {
            byte[] value = lines.nextLine().getBytes(StandardCharsets.UTF_8);
            Struct row = (Struct) reader.toConnectData("predictions", value).value();
            row.validate();
            for (Field field : row.schema().fields()) {
                System.out.print(field.name() + ":" + field.schema().type() + " ");
            }
            System.out.println();
            System.out.writeBytes(writer.fromConnectData("predictions", row.schema(), row));
            System.out.println();
        }
    }
}
