"""Ctrl-C, and a scheduler's SIGTERM, as a `KeyboardInterrupt` that no library can lose."""

import _thread
import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

_RETRY_SECONDS = 0.01  # Long enough to leave the finaliser that dropped an interrupt.
_CALLBACK_LOGGERS = ("jax._src.debugging", "jax._src.callback")  # These log the traceback of an interrupted callback.

_received = threading.Event()  # Signals belong to the whole process, so this does too.


def install() -> None:
    """Makes both signals raise, and raise again where Python would drop the error, as in JAX's garbage collection."""

    def interrupt(number: int, frame: Any) -> NoReturn:
        _received.set()
        raise KeyboardInterrupt

    def interrupt_again(event: Any) -> None:
        if event.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(event)

    for name in _CALLBACK_LOGGERS:
        logging.getLogger(name).addFilter(lambda record: not _received.is_set())
    sys.unraisablehook = interrupt_again
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # A job in the background ignores Ctrl-C.
        signal.signal(signal.SIGINT, interrupt)


@contextlib.contextmanager
def undisguised() -> Iterator[None]:
    """Restores an interrupt that an import or a callback has turned into another error."""
    try:
        yield
    except Exception:
        if _received.is_set():
            raise KeyboardInterrupt from None
        raise
