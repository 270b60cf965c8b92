package io.millrace.test;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;

/**
 * The pipe to {@code millrace sandbox}, which owns the nodes and their directory. When the pipe
 * closes, as it does however this JVM ends, that process removes them.
 */
final class Sandbox {
  private final Process process;
  private final BufferedReader replies;
  private volatile boolean closed;

  Sandbox(List<String> flags) {
    try {
      List<String> command = new ArrayList<>(List.of(Binary.path().toString(), "sandbox"));
      command.addAll(flags);
      process = new ProcessBuilder(command).start();
    } catch (IOException e) {
      throw new MillraceException("cannot run Millrace: " + e.getMessage(), e);
    }
    replies = new BufferedReader(new InputStreamReader(process.getInputStream(), UTF_8));
    // Test runners capture System.err, but not the file that a child would inherit.
    Thread log = new Thread(this::copyLog, "millrace-log");
    log.setDaemon(true);
    log.start();
  }

  private void copyLog() {
    try {
      process.getErrorStream().transferTo(System.err);
    } catch (IOException ignored) {
      // The process has ended, and its pipe was closed under us.
    }
  }

  /** Sends a command, and returns the fields of its reply. */
  synchronized List<String> ask(String command) {
    if (closed) {
      throw new MillraceException("the broker is closed");
    }
    try {
      process.getOutputStream().write((command + "\n").getBytes(UTF_8));
      process.getOutputStream().flush();
    } catch (IOException e) {
      throw gone(e);
    }
    return reply();
  }

  synchronized List<String> reply() {
    String line;
    try {
      line = replies.readLine();
    } catch (IOException e) {
      throw gone(e);
    }
    if (line == null) {
      throw gone(null);
    }
    List<String> fields = List.of(line.split("\t"));
    List<String> rest = fields.subList(1, fields.size());
    if (!"ok".equals(fields.get(0))) {
      throw new MillraceException(String.join("\n", rest));
    }
    return rest;
  }

  private static MillraceException gone(IOException cause) {
    return new MillraceException("Millrace has ended; its last words are on System.err", cause);
  }

  /** Returns once the nodes and their directory have gone, even in an interrupted thread. */
  void close() {
    closed = true;
    try {
      process.getOutputStream().close();
    } catch (IOException ignored) {
      // It has ended already.
    }
    process.onExit().join();
  }
}
