package io.millrace.test;

import java.io.IOException;
import java.io.InputStream;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Locale;

/** The {@code millrace} command, unpacked from the jar once for each JVM. */
final class Binary {
  private static Path unpacked;

  /** Removes the binary when its standard input closes, so it must stay reachable. */
  private static Process remover;

  private Binary() {}

  static synchronized Path path() throws IOException {
    String chosen = System.getProperty("millrace.binary");
    if (chosen != null) {
      return Path.of(chosen);
    }
    if (unpacked == null) {
      unpacked = unpack(platform(System.getProperty("os.name"), System.getProperty("os.arch")));
    }
    return unpacked;
  }

  /** Returns Go's name for a platform that Java names so. */
  static String platform(String os, String arch) {
    String system = os.startsWith("Mac") ? "darwin" : os.toLowerCase(Locale.ROOT);
    return system.concat("-").concat(arch.replace("x86_64", "amd64").replace("aarch64", "arm64"));
  }

  private static Path unpack(String platform) throws IOException {
    try (InputStream packed = Binary.class.getResourceAsStream(platform + "/millrace")) {
      if (packed == null) {
        throw new MillraceException(
            "this jar has no Millrace for "
                + platform
                + "; releases have it for Linux and macOS on amd64 and arm64. Name another with"
                + " -Dmillrace.binary=PATH");
      }
      Path dir = Files.createTempDirectory("millrace-binary-");
      Path binary = dir.resolve("millrace");
      try {
        Files.copy(packed, binary);
        Files.setPosixFilePermissions(binary, PosixFilePermissions.fromString("r-x------"));
        remover =
            new ProcessBuilder(binary.toString(), "sandbox", "vanish")
                .redirectOutput(Redirect.DISCARD)
                .redirectError(Redirect.DISCARD)
                .start();
        return binary;
      } catch (IOException e) {
        Files.deleteIfExists(binary);
        Files.delete(dir);
        throw new MillraceException(
            "cannot run Millrace from "
                + dir.getParent()
                + "; set java.io.tmpdir to a directory that has room and allows programs",
            e);
      }
    }
  }
}
