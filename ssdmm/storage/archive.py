"""Writing a tree of records to a zip file, and reading it back."""

import hashlib
import json
import os
import zipfile
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError
from ssdmm.files import PathLike, atomic
from ssdmm.storage.migrations import upgrade
from ssdmm.storage.records import Node, build, describe
from ssdmm.storage.schema import FORMAT_VERSION


def save(model: Any, path: PathLike, include_data: bool = False) -> None:
    """Write a fitted estimator of ssdmm, or a scikit-learn ``Pipeline`` of them, to one file.

    The file holds no training rows or names of rows, unless ``include_data`` keeps them for
    ``loo()`` and ``model_``. An interrupted save leaves the old file whole.
    """
    check_is_fitted(model)
    arrays: list[np.ndarray] = []
    encoded = _encode(describe(model, include_data), arrays)
    document = {
        "format": "ssdmm",
        "format_version": FORMAT_VERSION,
        "written_by": version("ssdmm"),
        "sha256": _digest(encoded, arrays),
        "model": encoded,
    }
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("model.json", json.dumps(document, indent=1))
        for number, array in enumerate(arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: PathLike) -> Any:
    """Read a model written by ``save``. Nothing in the file is run as code."""
    if not os.path.isfile(path):
        raise InputError(f"There is no model file at {path}. Write one with `ssdmm fit` or save().")
    arrays: list[np.ndarray] = []
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read("model.json"))
            if (written := document["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} is in format {written}, from a newer ssdmm; this release reads up to "
                    f"format {FORMAT_VERSION}. Upgrade ssdmm to open it."
                )
            tree = _decode(document["model"], archive, arrays)
        if written > 1 and document["sha256"] != _digest(document["model"], arrays):
            raise ValueError("its content does not match its checksum")
        model = build(upgrade(tree, written))
        check_is_fitted(model)
    except (InputError, ImportError, PermissionError):
        raise
    except Exception as error:  # Damage can show as almost any error, in any library.
        raise InputError(
            f"{path} is not a whole ssdmm model: it is truncated, damaged or another kind of "
            f"file ({error}). Copy it again, or fit and save the model again."
        ) from error
    return model


def _digest(encoded: Any, arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(encoded).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return digest.hexdigest()


def _encode(tree: Any, arrays: list[np.ndarray]) -> Any:
    match tree:
        case Node(kind):
            arguments, fields = (
                {k: _encode(v, arrays) for k, v in own.items()} for own in tree[1:]
            )
            return {"class": kind, "arguments": arguments, "fitted": fields}
        case list():
            return [_encode(item, arrays) for item in tree]
        case tuple():
            return {"tuple": _encode(list(tree), arrays)}
        case dict():
            return {"dict": _encode([list(pair) for pair in tree.items()], arrays)}
        case np.ndarray() if tree.dtype == object:
            return {"objects": _encode(describe(tree.tolist(), False), arrays)}
        case np.ndarray():
            arrays.append(tree)
            return {"array": len(arrays) - 1}
    return tree


def _decode(encoded: Any, archive: zipfile.ZipFile, arrays: list[np.ndarray]) -> Any:
    def each(item: Any) -> Any:
        return _decode(item, archive, arrays)

    match encoded:
        case list():
            return list(map(each, encoded))
        case {"tuple": list(items)}:
            return tuple(each(items))
        case {"dict": pairs}:
            return dict(each(pairs))
        case {"objects": list(items)}:
            return np.array(each(items), dtype=object)
        case {"array": number}:
            with archive.open(f"arrays/{number}.npy") as member:
                arrays.append(np.lib.format.read_array(member, allow_pickle=False))
                if member.read(1):  # Reaching the end is also what makes zipfile check the CRC.
                    raise ValueError("an array is longer than its header says")
            return arrays[-1]
        case {"class": kind, "arguments": dict(arguments), "fitted": dict(fields)}:
            return Node(
                kind, *({k: each(v) for k, v in own.items()} for own in (arguments, fields))
            )
        case dict():  # Any other entry is for a migration to read, or for ``build`` to refuse.
            ((kind, content),) = encoded.items()
            return Node(kind, {}, {"content": each(content)})
    return encoded
