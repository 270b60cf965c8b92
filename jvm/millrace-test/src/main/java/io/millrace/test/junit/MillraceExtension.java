package io.millrace.test.junit;

import io.millrace.test.MillraceBroker;
import java.util.Optional;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.platform.commons.support.AnnotationSupport;

/** The extension behind {@link MillraceTest}. Without that annotation it starts one node. */
public final class MillraceExtension implements ParameterResolver {
  private static final ExtensionContext.Namespace NAMESPACE =
      ExtensionContext.Namespace.create(MillraceExtension.class);

  /** For JUnit's use. */
  public MillraceExtension() {}

  @Override
  public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
    return parameter.getParameter().getType() == MillraceBroker.class;
  }

  /** A store shows what its ancestors hold, so the key is where the annotation stands. */
  @Override
  public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
    ExtensionContext annotated = context;
    while (annotation(annotated).isEmpty() && annotated.getParent().isPresent()) {
      annotated = annotated.getParent().get();
    }
    MillraceBroker.Builder builder = MillraceBroker.builder();
    annotation(annotated).ifPresent(wish -> builder.nodes(wish.nodes()).setAll(wish.settings()));
    return context
        .getStore(NAMESPACE)
        .getOrComputeIfAbsent(
            annotated.getUniqueId(), key -> new Running(builder.start()), Running.class)
        .broker;
  }

  private static Optional<MillraceTest> annotation(ExtensionContext context) {
    return AnnotationSupport.findAnnotation(context.getElement(), MillraceTest.class);
  }

  /** JUnit closes the first of these interfaces before version 5.13, and the second from then. */
  @SuppressWarnings("deprecation")
  private static final class Running
      implements ExtensionContext.Store.CloseableResource, AutoCloseable {
    private final MillraceBroker broker;

    Running(MillraceBroker broker) {
      this.broker = broker;
    }

    @Override
    public void close() {
      broker.close();
    }
  }
}
