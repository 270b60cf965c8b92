import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import javax.security.auth.x500.X500Principal;

/** Reads subjects in DER, and prints each as Kafka names its principal. Both are in hex. */
public class Subjects {
    public static void main(String[] args) {
        HexFormat hex = HexFormat.of();
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines()
            .map(line -> new X500Principal(hex.parseHex(line)).getName())
            .forEach(name -> System.out.println(hex.formatHex(name.getBytes(StandardCharsets.UTF_8))));
    }
}
