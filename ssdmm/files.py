"""Where outputs and caches go, and how they are written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ssdmm.errors import InputError

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces ``path`` once written whole."""
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def cache_folder(name: str) -> Path:
    """Return a folder under ``SSDMM_CACHE``, by default the user's cache folder."""
    folder = Path(os.environ.get("SSDMM_CACHE") or platformdirs.user_cache_dir("ssdmm")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
