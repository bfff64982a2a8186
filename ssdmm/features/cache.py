"""Results kept on disk, keyed by the content of their inputs."""

import hashlib
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ssdmm.features.sources import Source, is_path
from ssdmm.files import atomic, cache_folder

type Arrays = dict[str, np.ndarray]


def content_key(settings: object, *sources: Source | None) -> str:
    """Return a digest of the settings' ``repr`` and of each file's or array's content."""
    digest = hashlib.sha256(repr(settings).encode())
    for source in sources:
        if source is None:
            digest.update(b"none")
        elif is_path(source):
            with open(str(source), "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            array = np.asarray(source)
            digest.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def cached(folder: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays stored under ``key``, computing and storing them if need be.

    A damaged entry is computed again, and a cache that cannot be written is done without.
    """
    name = f"{key[:2]}/{key[2:]}.npz"
    with (
        suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        open(cache_folder(folder) / name, "rb") as file,
    ):
        return dict(np.load(file))
    arrays = compute()
    with suppress(OSError), atomic(cache_folder(folder) / name) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]
    return arrays
