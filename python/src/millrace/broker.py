"""The pipe to `millrace sandbox`, which owns the nodes and their directory."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

_POLL_SECONDS = 0.02


class MillraceError(Exception):
    """The broker could not do what a test asked. The message is its own where it has one."""


def binary() -> Path:
    """Return the millrace command that came with this package."""
    return Path(__file__).parent / "bin" / "millrace"


class Broker:
    """A running cluster, on free loopback ports and in a temporary directory.

    Its processes and files go when it is closed or Python ends, even by kill -9.
    Its warnings go to standard error. Settings have the names of Kafka's server.properties.
    """

    bootstrap_servers: str
    """Every node's address. A restart does not change it."""
    console_url: str
    """Where node 1's web console is."""

    def __init__(self, nodes: int = 1, settings: Mapping[str, object] | None = None) -> None:
        flags = [f"--set=0:{name}={value}" for name, value in (settings or {}).items()]
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [binary(), "sandbox", f"--nodes={nodes}", f"--parent={tempfile.gettempdir()}", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._commands, self._replies = self._process.stdin, self._process.stdout
        try:
            self.bootstrap_servers, self.console_url, _ = self._reply()
        except BaseException:
            self.close()
            raise

    def await_processed(self, group_id: str, timeout: float = 60) -> None:
        """Wait until a group has committed every record of the topics that it reads."""
        if "\n" in group_id or "\r" in group_id:
            raise ValueError("a group id with a line break cannot be waited for")
        deadline = time.monotonic() + timeout
        while left := self._ask(f"pending {group_id}"):
            if time.monotonic() >= deadline:
                raise MillraceError(
                    f"{group_id} has not processed its input after {timeout:g} s: {left[0]}"
                )
            time.sleep(_POLL_SECONDS)

    def kill(self, node_id: int) -> None:
        """End a node as kill -9 does. Ids start at 1."""
        self._ask(f"kill {node_id:d}")

    def stop(self, node_id: int) -> None:
        """End a node cleanly, after it has handed its partitions over."""
        self._ask(f"stop {node_id:d}")

    def restart(self, node_id: int) -> None:
        """Start a node again on its data and its ports, after a clean stop if it is running."""
        self.stop(node_id)
        self._ask(f"start {node_id:d}")

    def close(self) -> None:
        """End every node and delete their data. It may be called again."""
        # Closing the pipe is not enough while a forked child holds it too.
        self._process.terminate()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._commands.close()
        self._replies.close()

    def __enter__(self) -> Broker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, command: str) -> list[str]:
        with self._lock:
            if self._process.poll() is not None:
                raise MillraceError("the broker is closed")
            print(command, file=self._commands, flush=True)
            try:
                return self._reply()
            except MillraceError:
                raise
            except BaseException:
                # Interrupted: its reply would be taken for that of the next command.
                self.close()
                raise

    def _reply(self) -> list[str]:
        outcome, *fields = self._replies.readline().rstrip("\n").split("\t")
        if outcome != "ok":
            raise MillraceError("\n".join(fields) or "Millrace has ended; see standard error")
        return fields
