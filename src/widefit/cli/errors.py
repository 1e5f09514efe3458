"""Printing the library's errors and warnings as one-line messages."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import typer

import widefit


@contextmanager
def report_errors() -> Iterator[None]:
    """Print warnings and compilation notices to standard error. After an expected error, exit with status 1."""
    from numba.core import event

    print_once = cache(partial(typer.echo, err=True))  # a file is read several times, which repeats its warnings

    class CompilationListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            print_once("Compiling for this machine, which takes some seconds and is not repeated.")

        def on_end(self, _: Any) -> None:
            pass

    try:
        with warnings.catch_warnings(), event.install_listener("numba:compile", CompilationListener()):
            warnings.showwarning = lambda message, *_, **__: print_once(f"Warning: {message}")
            yield
    except BrokenPipeError:  # the consumer, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except widefit.RowError as error:
        message = f"In row {error.row + 1} below the header, {error.message}"
    except widefit.WidefitError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "There is not enough memory. Use fewer rows or columns, or --effort fast."
    else:
        return
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
