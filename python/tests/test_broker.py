"""These run against an installed wheel."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from millrace import Broker, MillraceError


def command(broker: Broker, *args: str, lines: str = "") -> str:
    script = Path(sys.executable).parent / "millrace"
    full = [str(script), *args, "--bootstrap-server", broker.bootstrap_servers]
    return subprocess.run(full, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("value", ["first", "second"])
def test_each_test_has_its_own_broker(millrace_broker: Broker, value: str) -> None:
    command(millrace_broker, "topic", "create", "orders")
    command(millrace_broker, "topic", "produce", "orders", lines=value)
    assert command(millrace_broker, "topic", "consume", "orders", "--until-end") == value + "\n"


@pytest.mark.millrace(nodes=3, settings={"auto.create.topics.enable": False})
def test_three_nodes_keep_their_records(millrace_broker: Broker) -> None:
    assert len(millrace_broker.bootstrap_servers.split(",")) == 3
    command(millrace_broker, "topic", "create", "orders")
    command(millrace_broker, "topic", "produce", "orders", lines="kept")
    millrace_broker.kill(1)
    millrace_broker.restart(1)
    assert command(millrace_broker, "topic", "consume", "orders", "--until-end") == "kept\n"


def test_a_failed_start_has_the_brokers_message() -> None:
    with pytest.raises(MillraceError, match=r'num\.partitions="many" is not valid'):
        Broker(settings={"num.partitions": "many"})


def test_a_wait_says_what_it_misses(millrace_broker: Broker) -> None:
    with pytest.raises(MillraceError, match="there is no group"):
        millrace_broker.await_processed("app", timeout=0)
    millrace_broker.close()
    with pytest.raises(MillraceError, match="closed"):
        millrace_broker.kill(1)


def test_nothing_outlives_a_killed_process_group(tmp_path: Path) -> None:
    script = "import millrace; b = millrace.Broker(3); b.kill(2); print('started'); input()"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", script],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as victim:
        assert victim.stdout is not None
        assert victim.stdout.readline() == b"started\n"
        assert any(tmp_path.iterdir())
        os.killpg(victim.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while any(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
