"""The pytest plugin, which installing the package turns on."""

from collections.abc import Iterator

import pytest

from millrace.broker import Broker


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "millrace(nodes=1, settings=None): shape the millrace_broker fixture"
    )


@pytest.fixture
def millrace_broker(request: pytest.FixtureRequest) -> Iterator[Broker]:
    """A broker for this test alone. The millrace marker takes Broker's arguments."""
    marker = request.node.get_closest_marker("millrace")
    with Broker(*marker.args, **marker.kwargs) if marker else Broker() as broker:
        yield broker
