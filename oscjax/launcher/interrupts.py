"""Ctrl-C, and a scheduler's SIGTERM, as a `KeyboardInterrupt` that no library can lose."""

import _thread
import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

_received: list[int] = []


def install() -> None:
    """Makes both signals raise, and raise again where Python would drop the error, as in JAX's garbage collection."""

    def interrupt(number: int, frame: Any) -> NoReturn:
        _received.append(number)
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        if event.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(event)

    for name in ("jax._src.debugging", "jax._src.callback"):  # These log the traceback of an interrupted callback.
        logging.getLogger(name).addFilter(lambda record: not _received)
    sys.unraisablehook = unraisable
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)


@contextlib.contextmanager
def undisguised() -> Iterator[None]:
    """Restores an interrupt that an import or a callback has turned into another error."""
    try:
        yield
    except Exception:
        if _received:
            raise KeyboardInterrupt from None
        raise
