package io.millrace.test.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Gives a Spring test's context a broker, in place of {@code @EmbeddedKafka}, whose attributes of
 * the same names these are. Placeholders in topics and settings are resolved.
 *
 * <p>The context gets the bootstrap servers as a property and a {@link
 * io.millrace.test.MillraceBroker} bean. With {@code spring-kafka-test} on the class path it also
 * gets an {@code EmbeddedKafkaBroker}. The broker ends with the context.
 */
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
@Documented
@Inherited
public @interface EmbeddedMillrace {
  /** How many nodes there are. */
  int count() default 1;

  /** The partitions of each of {@link #topics}, and of topics that are created without a count. */
  int partitions() default 2;

  /** Topics to create before the context starts. */
  String[] topics() default {};

  /** Broker settings, each written {@code key=value}. */
  String[] brokerProperties() default {};

  /** The property that gets the bootstrap servers, beside {@code spring.embedded.kafka.brokers}. */
  String bootstrapServersProperty() default "spring.kafka.bootstrap-servers";
}
