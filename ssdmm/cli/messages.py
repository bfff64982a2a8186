"""What the commands print: results on standard output, remarks on standard error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from ssdmm.errors import InputError


def say(*lines: str) -> None:
    """Print remarks, a warning or an error."""
    for line in lines:
        typer.echo(_printable(line), err=True)


def show(text: object) -> None:
    """Print a result."""
    typer.echo(_printable(str(text)))


@contextmanager
def naming(source: Path) -> Iterator[None]:
    """Put the file's name before the errors of an estimator, which knows only rows and columns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _printable(text: str) -> str:
    """Spell out control characters, so that a label or file name cannot drive the terminal."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)
