"""Atomic file writes: a failure leaves the existing file unchanged."""

import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Run the block's cleanup code before a termination signal ends the process. Custom handlers are not replaced."""
    received = list[int]()

    def raise_exit(signal_number: int, _: Any) -> None:
        received.append(signal_number)
        raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [
        signal_number
        for signal_number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, raise_exit)
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def check_writable(path: Path) -> None:
    """Raise `PermissionError` for a read-only file. A rename would replace it, and root passes `os.access`."""
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only. Make it writable, or use another path", str(path))


@contextmanager
def open_atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary stream to a temporary file, which replaces `path` once it is complete and synced to disk."""
    check_writable(Path(path))
    target = Path(path).resolve()
    temporary_path = target.with_name(f".widefit-{secrets.token_hex(8)}.tmp")
    with _unwind_on_termination():
        try:
            if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must not be replaced
                with open(path, "wb") as stream:
                    yield stream
                return
            with open(temporary_path, "xb") as stream:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(target)
        except OSError as error:
            if not error.errno or (error.filename and str(error.filename) != str(temporary_path)):
                raise  # it concerns another file, such as an input
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        finally:
            if os.path.lexists(temporary_path):
                temporary_path.unlink()
