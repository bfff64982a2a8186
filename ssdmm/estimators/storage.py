"""Saved models: a zip of one JSON document and NumPy arrays, with no pickle.

Only the classes named in ``CLASSES`` are rebuilt. An estimator is stored as its constructor's
arguments and the fitted attributes that it lists in ``_stored``; a dataclass as its fields.
"""

import dataclasses
import json
import os
import zipfile
import zlib
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError
from ssdmm.files import PathLike, atomic

FORMAT_VERSION = 1

# The name in the file, which never changes, and where the class lives today.
CLASSES = {
    "ImageClassifier": "ssdmm.estimators.images:ImageClassifier",
    "TextureFeatures": "ssdmm.features.extraction:TextureFeatures",
    "SGSClassifier": "ssdmm.estimators.sgs:SGSClassifier",
    "KernelMachine": "ssdmm.estimators.sgs_svm:KernelMachine",
    "DeepFeatures": "ssdmm.features.networks.deep:DeepFeatures",
    "Components": "ssdmm.features.networks.deep:Components",
    "Network": "ssdmm.features.networks.network:Network",
    "Augmentation": "ssdmm.features.networks.augmentation:Augmentation",
    "Mixture": "ssdmm.estimators.mixture:Mixture",
    "MixtureClassifier": "ssdmm.estimators.classifier:MixtureClassifier",
    "Priors": "ssdmm.models.priors:Priors",
    "Reduction": "ssdmm.estimators.reduction:Reduction",
    "SimplexMap": "ssdmm.estimators.simplex:SimplexMap",
    "Calibration": "ssdmm.estimators.calibration:Calibration",
    "Diagnostics": "ssdmm.inference.diagnostics:Diagnostics",
    "Embedding": "ssdmm.models.embedding:Embedding",
    "Closure": "ssdmm.models.maps:Closure",
    "MinMax": "ssdmm.models.maps:MinMax",
    "LogRatios": "ssdmm.models.maps:LogRatios",
    "Softmax": "ssdmm.models.maps:Softmax",
    "Whiten": "ssdmm.models.maps:Whiten",
    "Softplus": "ssdmm.models.maps:Softplus",
    "Ratios": "ssdmm.models.maps:Ratios",
    "SoftShares": "ssdmm.models.maps:SoftShares",
}


class Saveable:
    """Gives an estimator ``save``; ``ssdmm.load`` reads the file back."""

    _stored: ClassVar[tuple[str, ...]] = ()

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file. An interrupted save leaves the old file whole."""
        save(self, path)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator of ssdmm, or a scikit-learn ``Pipeline`` of them, to one file."""
    check_is_fitted(model)
    arrays: list[np.ndarray] = []
    document = {
        "format": "ssdmm",
        "format_version": FORMAT_VERSION,
        "written_by": version("ssdmm"),
        "model": _encode(model, arrays),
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
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read("model.json"))
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is in format {document['format_version']}, from a newer ssdmm; this "
                    f"release reads up to format {FORMAT_VERSION}. Upgrade ssdmm to open it."
                )
            return _decode(document["model"], archive)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole ssdmm model: it is truncated, damaged or another kind of "
            f"file ({error}). Copy it again, or fit and save the model again."
        ) from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    def each(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: _encode(item, arrays) for name, item in fields.items()}

    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": _encode([list(pair) for pair in value.items()], arrays)}
    if isinstance(value, Pipeline):
        return {"pipeline": _encode([list(step) for step in value.steps], arrays)}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # A generator has moved on since the fit, so it cannot repeat it.
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": _encode(array.tolist(), arrays)}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    kind = type(value)
    name = next((n for n, at in CLASSES.items() if at == f"{kind.__module__}:{kind.__name__}"), "")
    if not name:
        raise InputError(f"A {kind.__name__} cannot be saved without pickle; use ssdmm's classes.")
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": name, "arguments": each(fields), "fitted": {}}
    fitted = {key: getattr(value, key) for key in _stored(value) if hasattr(value, key)}
    return {"class": name, "arguments": each(value.get_params(deep=False)), "fitted": each(fitted)}


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case list():
            return [_decode(item, archive) for item in node]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"pipeline": steps}:
            return Pipeline([tuple(step) for step in _decode(steps, archive)])
        case {"objects": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"array": number}:
            with archive.open(f"arrays/{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"class": name, "arguments": dict(arguments), "fitted": dict(fitted)}:
            kind = resolve_name(CLASSES[name])
            built = kind(**{key: _decode(item, archive) for key, item in arguments.items()})
            for key, item in fitted.items():
                if key not in _stored(built):
                    raise KeyError(key)
                setattr(built, key, _decode(item, archive))
            return built
        case dict():
            raise KeyError(next(iter(node), "an empty entry"))
    return node


def _stored(value: Any) -> tuple[str, ...]:
    return getattr(value, "_stored", ())
