"""Exit on SIGINT, SIGTERM or SIGHUP, with every output file either complete or untouched.

The handler exits the process instead of raising, since a callback or finalizer could swallow an exception.
A thread runs the same exit while the main thread is in native code, where Python runs no handler.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

lazy from jaxhmt._utils.files import open_atomically

CALLBACK_TIMEOUT_SECONDS = 1

exit_callbacks: list[Callable[[], object]] = []

_lock = threading.RLock()
_partial_paths: set[str] = set()
_deferred_signals: list[int] | None = None  # a list only within `defer_termination`


def install_signal_handlers() -> None:
    """Handle the termination signals, except those that the parent process ignores, as `nohup` does."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    signal.set_wakeup_fd(write_descriptor)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _handle_signal)
    threading.Thread(target=_wait_for_signal, args=[read_descriptor], daemon=True).start()


@contextmanager
def defer_termination() -> Iterator[None]:
    """Postpone the exit until the end of a short block. Not reentrant."""
    global _deferred_signals
    with _lock:
        _deferred_signals = received = []
        try:
            yield
        finally:
            _deferred_signals = None
            if received:
                _terminate(received[0])


@contextmanager
def open_output(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """`open_atomically`, whose temporary file is also removed on a signal. Creates the parent directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as registration, ExitStack() as stack:
        with defer_termination():
            file = stack.enter_context(open_atomically(path, overwrite=overwrite))
            _partial_paths.add(file.name)
        registration.callback(_partial_paths.discard, file.name)
        yield file


def _handle_signal(number: int, _frame: object) -> None:
    if _deferred_signals is None:
        _terminate(number)
    _deferred_signals.append(number)


def _wait_for_signal(descriptor: int) -> None:
    while True:  # the descriptor also receives the signals that other modules handle
        if signal.getsignal(number := os.read(descriptor, 1)[0]) is _handle_signal:
            _terminate(number)


def _terminate(number: int) -> NoReturn:
    with _lock:
        try:
            for path in list(_partial_paths):
                with suppress(OSError):
                    os.unlink(path)
            while exit_callbacks:  # in a thread, since one may block on a full pipe
                thread = threading.Thread(target=exit_callbacks.pop(), daemon=True)
                thread.start()
                thread.join(CALLBACK_TIMEOUT_SECONDS)
        finally:
            os._exit(128 + number)
