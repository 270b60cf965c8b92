/** A real Millrace broker for a JVM test. Start with {@link io.millrace.test.MillraceBroker}. */
package io.millrace.test;
