package io.millrace.test.spring;

import java.util.List;
import org.springframework.test.context.ContextConfigurationAttributes;
import org.springframework.test.context.ContextCustomizer;
import org.springframework.test.context.ContextCustomizerFactory;
import org.springframework.test.context.TestContextAnnotationUtils;

/** Spring finds this through {@code META-INF/spring.factories}, and asks it about every test. */
final class MillraceCustomizerFactory implements ContextCustomizerFactory {
  @Override
  public ContextCustomizer createContextCustomizer(
      Class<?> testClass, List<ContextConfigurationAttributes> attributes) {
    EmbeddedMillrace wish =
        TestContextAnnotationUtils.findMergedAnnotation(testClass, EmbeddedMillrace.class);
    return wish == null ? null : new MillraceCustomizer(wish);
  }
}
