package io.millrace.test.spring;

import io.millrace.test.MillraceBroker;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.test.context.ContextCustomizer;
import org.springframework.test.context.MergedContextConfiguration;
import org.springframework.util.ClassUtils;

/** Starts a context's broker. Equal annotations share a cached context, and so a broker. */
final class MillraceCustomizer implements ContextCustomizer {
  private static final String BEAN = "millraceBroker";

  private final EmbeddedMillrace wish;

  MillraceCustomizer(EmbeddedMillrace wish) {
    this.wish = wish;
  }

  @Override
  public void customizeContext(
      ConfigurableApplicationContext context, MergedContextConfiguration configuration) {
    ConfigurableEnvironment environment = context.getEnvironment();
    final String[] topics = resolve(environment, wish.topics());
    MillraceBroker broker =
        MillraceBroker.builder()
            .nodes(wish.count())
            .set("num.partitions", wish.partitions())
            .setAll(resolve(environment, wish.brokerProperties()))
            .start();
    DefaultListableBeanFactory beans = (DefaultListableBeanFactory) context.getBeanFactory();
    beans.registerSingleton(BEAN, broker);
    // Registered before any bean of the application, it is destroyed after them all.
    beans.registerDisposableBean(BEAN, broker::close);

    Map<String, Object> properties = new HashMap<>();
    properties.put("spring.embedded.kafka.brokers", broker.bootstrapServers());
    properties.put(wish.bootstrapServersProperty(), broker.bootstrapServers());
    environment.getPropertySources().addFirst(new MapPropertySource(BEAN, properties));

    if (ClassUtils.isPresent("org.springframework.kafka.test.EmbeddedKafkaBroker", null)) {
      beans.registerSingleton(
          "embeddedKafka", new MillraceKafkaBroker(broker, wish.partitions(), topics));
    } else if (topics.length > 0) {
      new Topics(broker, wish.partitions()).createAll(topics);
    }
  }

  private static String[] resolve(ConfigurableEnvironment environment, String[] texts) {
    return Arrays.stream(texts)
        .map(environment::resolvePlaceholders)
        .filter(text -> !text.isBlank())
        .toArray(String[]::new);
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof MillraceCustomizer && wish.equals(((MillraceCustomizer) other).wish);
  }

  @Override
  public int hashCode() {
    return wish.hashCode();
  }
}
