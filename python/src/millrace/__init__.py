"""A real Millrace broker for a test. Under pytest, ask for the millrace_broker fixture."""

from millrace.broker import Broker, MillraceError, binary

__all__ = ["Broker", "MillraceError", "binary"]
