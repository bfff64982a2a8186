"""Digests of what decides a fit: the data, the model's settings, and the code that runs."""

import dis
import functools
import hashlib
import importlib.util
import os
import re
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from joblib.hashing import NumpyHasher

from ssdmm.features.cache import content_key

_PACKAGE = Path(__file__).parents[1]
# Taken at import: a file that is edited later does not change the code that runs here.
_SOURCE = content_key(None, *sorted(p for p in _PACKAGE.rglob("*") if p.suffix in (".py", ".npz")))
_EXTRA = re.compile(r"""extra == ["'](\w+)""")


def fingerprint(X: Any) -> str:
    """Return a digest of the content of a table, of arrays, or of the files that paths name."""
    if hasattr(X, "columns"):
        values = np.ascontiguousarray(X)
        return joblib.hash(
            (list(X.columns), repr(values.tolist()) if values.dtype == "O" else values)
        )
    if hasattr(X, "shape") and X.dtype.kind not in "OU":
        return joblib.hash(X)
    return joblib.hash([_content(item) for item in X])


@functools.cache
def environment() -> str:
    """Return a digest of ssdmm's source, and of the versions of Python and of all it needs."""
    versions: dict[str, str] = {}
    waiting = ["ssdmm"]
    while waiting:
        if (name := waiting.pop()) in versions:
            continue
        versions[name] = ""
        with suppress(metadata.PackageNotFoundError):
            installed = metadata.distribution(name)
            versions[name] = installed.version
            for line in installed.requires or ():
                extra = _EXTRA.search(line)
                if not extra or (name == "ssdmm" and extra[1] == "torch"):
                    waiting.append(re.split(r"[^\w.-]", line)[0].lower())
    return hashlib.sha256(
        repr((_SOURCE, sys.version, sorted(versions.items()))).encode()
    ).hexdigest()


def recipe(model: Any) -> str:
    """Return a digest of a model's settings, and of every class and function that they reach.

    A library's code stands for its version. A user's own stands for its bytecode, its file, and
    the functions, classes, modules and constants that it names.
    """
    return _CodeHasher().hash(model)


class _CodeHasher(NumpyHasher):
    """joblib's hasher, which by itself knows classes and functions only by name."""

    def __init__(self, seen: set[int] | None = None) -> None:
        super().__init__()
        self.seen = set() if seen is None else seen

    def save(self, obj: Any) -> None:
        if isinstance(obj, type | types.FunctionType | types.ModuleType):
            obj = self._code(obj)
        super().save(obj)

    def _code(self, obj: Any) -> str:
        """Return text that changes whenever this class, function or module does."""
        if isinstance(obj, types.FunctionType):
            module = obj.__globals__.get("__name__", "")
        else:
            module = obj.__name__ if isinstance(obj, types.ModuleType) else obj.__module__
        name = f"{module}:{getattr(obj, '__qualname__', '')}"
        if id(obj) in self.seen:
            return name
        self.seen.add(id(obj))
        origin, is_own = _origin(module)
        if not is_own:  # scikit-learn wraps a user's ``transform``, and decorators do the like.
            parts = [obj.__wrapped__] if "__wrapped__" in vars(obj) else []
        else:
            # Lists and the like may be logs that grow. Where there is a file, it defines them.
            parts = [p for p in _parts(obj) if not (origin and isinstance(p, list | dict | set))]
        return " ".join([name, origin, *map(self._digest, parts)])

    def _digest(self, value: Any) -> str:
        try:
            return _CodeHasher(self.seen).hash(value)
        except Exception:  # Such as a lock or an open file, which holds no setting.
            return type(value).__qualname__


def _parts(obj: Any) -> Iterator[Any]:
    """Yield what a user's own class, module or function is made of."""
    if not isinstance(obj, types.FunctionType):
        yield from getattr(obj, "__bases__", ())
        for name, value in sorted(vars(obj).items()):
            value = getattr(value, "__func__", value) if isinstance(obj, type) else value
            if isinstance(value, property):
                value = value.fget
            elif isinstance(value, functools.cached_property):
                value = value.func
            if not name.startswith(("__", "_abc_")) or isinstance(value, types.FunctionType):
                yield from (name, value)
        return
    yield from (obj.__defaults__, tuple(sorted((obj.__kwdefaults__ or {}).items())))
    for cell in obj.__closure__ or ():
        with suppress(ValueError):  # An empty cell.
            yield cell.cell_contents
    blocks = [obj.__code__]
    for block in blocks:
        blocks += [inner for inner in block.co_consts if isinstance(inner, types.CodeType)]
        yield block.co_code, block.co_names
        yield from (value for value in block.co_consts if not isinstance(value, types.CodeType))
        for step in dis.get_instructions(block):
            if step.opname == "LOAD_GLOBAL" and step.argval in obj.__globals__:
                yield obj.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME" and step.argval:
                yield _origin(step.argval)


def _origin(module: str) -> tuple[str, bool]:
    """Return a library's version or the digest of a user's file, and whether it is the user's."""
    top = module.partition(".")[0]
    if top == "ssdmm" or top in sys.stdlib_module_names:
        return "", False  # environment() covers them.
    file = getattr(sys.modules.get(module), "__file__", None)
    if module not in sys.modules:
        with suppress(ImportError, ValueError):
            file = getattr(importlib.util.find_spec(module), "origin", None)
    if file and {"site-packages", "dist-packages"} & set(Path(file).parts):
        return f"{_version(top)} {_content(file)}", False
    return (_content(file) if file and os.path.isfile(file) else ""), True


@functools.cache
def _version(package: str) -> str:
    with suppress(AttributeError):
        return str(importlib.import_module(package).__version__)
    return repr([metadata.version(n) for n in metadata.packages_distributions().get(package, ())])


def _content(item: Any) -> str:
    if isinstance(item, str | os.PathLike) and os.path.isfile(item):
        with suppress(OSError):  # The estimator will say that it cannot be read.
            return content_key(None, item)
    return joblib.hash(item)
