package io.millrace.test;

/** The broker could not do what a test asked. The message is the broker's own where it has one. */
public final class MillraceException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  MillraceException(String message) {
    super(message);
  }

  MillraceException(String message, Throwable cause) {
    super(message, cause);
  }
}
