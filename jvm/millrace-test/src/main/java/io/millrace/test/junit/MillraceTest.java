package io.millrace.test.junit;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Fills in parameters of type {@link io.millrace.test.MillraceBroker}.
 *
 * <p>Each test has a broker of its own, which its {@code @BeforeEach} and {@code @AfterEach}
 * methods see too. If a {@code @BeforeAll} method asks for one, the class's tests share that, but
 * for those with an annotation of their own.
 */
@Target({ElementType.TYPE, ElementType.METHOD})
@Retention(RetentionPolicy.RUNTIME)
@Documented
@Inherited
@ExtendWith(MillraceExtension.class)
public @interface MillraceTest {
  /** How many nodes there are. */
  int nodes() default 1;

  /** Broker settings, each written {@code key=value}. */
  String[] settings() default {};
}
