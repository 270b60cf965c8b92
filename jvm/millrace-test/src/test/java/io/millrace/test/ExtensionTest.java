package io.millrace.test;

import static io.millrace.test.MillraceBrokerTest.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.millrace.test.junit.MillraceTest;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;

@MillraceTest
class ExtensionTest {
  private static final List<MillraceBroker> USED = new ArrayList<>();

  @RepeatedTest(2)
  void eachTestHasItsOwnBroker(MillraceBroker broker) throws Exception {
    USED.add(broker);
    assertEquals(0, write(broker, "orders"));
  }

  @AfterAll
  static void allWereClosed() {
    assertEquals(3, USED.size());
    USED.forEach(broker -> assertThrows(MillraceException.class, () -> broker.kill(1)));
  }

  @Nested
  @TestInstance(TestInstance.Lifecycle.PER_CLASS)
  class Shared {
    private MillraceBroker shared;

    @BeforeAll
    void share(MillraceBroker broker) {
      shared = broker;
      USED.add(broker);
    }

    @Test
    void seesTheBrokerOfItsClass(MillraceBroker broker) {
      assertSame(shared, broker);
    }

    @Test
    @MillraceTest(nodes = 3, settings = "num.partitions=2")
    void ownAnnotationWins(MillraceBroker broker) {
      assertEquals(3, broker.bootstrapServers().split(",").length);
    }
  }
}
