"""Handing what is known about each row to the estimators that can use it.

An estimator gets whatever its method's signature names, whether scikit-learn's metadata routing is
on or off. With it on, a request that the user has set, such as ``groups=False``, is kept.
"""

import inspect
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

# A search scores the model inside ``fit``, so its other methods' requests matter there too.
_ROUTED = ("fit", "transform", "predict", "predict_proba", "decision_function", "score")


def fit_arguments(model: Any, **known: Any) -> dict[str, Any]:
    """Return those of ``known`` that the model's ``fit`` takes, or that of a step inside it.

    With metadata routing on, the model's unset requests for them are set, so give it a copy.
    """
    keys = [key for key, value in known.items() if value is not None]
    if not _routing_is_on():
        return {path + key: known[key] for path, key, _ in _by_signature(model, keys)}
    _request(model, keys)
    routing = get_routing_for_object(model)
    taken = set(routing.consumes("fit", keys))
    if _is_router(model):
        return {key: known[key] for key in taken}
    refused = {key for key, wanted in routing.fit.requests.items() if wanted is False}
    return {key: known[key] for key in _named(model.fit, keys) if key not in refused}


def apply(model: Any, method: str, X: Any, **known: Any) -> Any:
    """Call a fitted model's method, giving each of its steps those of ``known`` that it takes."""
    if isinstance(model, Pipeline):
        for step in _steps(model)[:-1]:
            X, known = apply(step, "transform", X, **known), known | {"limits": None}
        return apply(_steps(model)[-1], method, X, **known)
    keys = [key for key, value in known.items() if value is not None]
    call = getattr(model, method)
    if keys and not _named(call, keys) and hasattr(model, "best_estimator_"):
        return apply(model.best_estimator_, method, X, **known)
    return call(X, **{key: known[key] for key in _named(call, keys)})


def takes(model: Any, key: str) -> bool:
    """Tell whether ``fit_arguments`` would hand this argument to the model."""
    return bool(fit_arguments(sklearn.clone(model), **{key: True}))


def ungrouped_parts(model: Any) -> Iterator[str]:
    """Yield what to do about each part of a model whose own folds would not get ``groups``."""
    reached = [part for *_, part in _by_signature(model, ["groups"])]

    def visit(part: Any) -> Iterator[str]:
        name, folds = type(part).__name__, getattr(part, "cv", "none of its own")
        wants = bool(_named(getattr(part, "fit", None), ["groups"]))
        if wants or _splits_by_group(part):
            if not (_routing_is_on() or any(part is other for other in reached)):
                yield (
                    f"{name} cannot be given the groups where it stands, so its inner folds divide "
                    "patients. Call sklearn.set_config(enable_metadata_routing=True)."
                )
        elif folds is None or isinstance(folds, int) or hasattr(folds, "get_n_splits"):
            yield f"The inner folds of {name} divide patients. Give it cv=StratifiedGroupKFold()."
        if not wants:  # One that names the argument hands it on itself.
            for inner in _inside(part):
                yield from visit(inner)

    return visit(model)


def unseen_by(features: Any, rows: np.ndarray) -> np.ndarray | None:
    """Mark the rows that a trained network was not trained on; None if it held none out."""
    held_out = getattr(features, "held_out_", ())
    return np.isin(rows, held_out) if len(held_out) else None


def _by_signature(model: Any, keys: Collection[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield the prefix, the key and its taker, for each argument of ``fit`` with routing off."""
    if isinstance(model, Pipeline):
        for name, step in model.steps:
            if hasattr(step, "fit"):
                for path, key, taker in _by_signature(step, keys):
                    yield f"{name}__{path}", key, taker
                keys = _after_a_step(keys)
        return
    own = _named(getattr(model, "fit", None), keys)
    if hasattr(model, "refit") and hasattr(model, "estimator"):
        # A search keeps "groups" for its splitter, and hands every other argument on.
        own = ["groups"] if "groups" in keys and _splits_by_group(model) else []
        inner = _by_signature(model.estimator, keys)
        yield from (found for found in inner if found[:2] != ("", "groups"))
    elif "groups" in keys and "groups" not in own and _splits_by_group(model):
        own.append("groups")
    yield from (("", key, model) for key in own)


def _request(model: Any, keys: Collection[str]) -> None:
    """Make each part ask for the keys that it takes, but for ``limits`` after a step."""
    for method in _ROUTED:
        if (setter := getattr(model, f"set_{method}_request", None)) is not None:
            unset = getattr(model._get_metadata_request(), method).requests
            wishes = {key: key in keys for key in (*keys, "limits") if unset.get(key, 0) is None}
            setter(**wishes)
    for inner in _inside(model) if _is_router(model) else ():
        _request(inner, keys)
        if isinstance(model, Pipeline):
            keys = _after_a_step(keys)


def _after_a_step(keys: Collection[str]) -> list[str]:
    """Limits are in the columns and units of the given rows, which a step may have changed."""
    return [key for key in keys if key != "limits"]


def _named(method: Any, keys: Collection[str]) -> list[str]:
    names = inspect.signature(method).parameters if method else {}
    return [key for key in keys if key in names]


def _steps(pipeline: Pipeline) -> list[Any]:
    return [step for _, step in pipeline.steps if hasattr(step, "fit")]


def _inside(model: Any) -> list[Any]:
    """Return the estimators that are directly inside another, in order."""
    if isinstance(model, Pipeline):
        return _steps(model)
    settings = model.get_params() if hasattr(model, "get_params") else {}
    return [part for name, part in settings.items() if "__" not in name and hasattr(part, "fit")]


def _splits_by_group(model: Any) -> bool:
    return bool(get_routing_for_object(getattr(model, "cv", None)).consumes("split", ["groups"]))


def _is_router(model: Any) -> bool:
    return not isinstance(get_routing_for_object(model), MetadataRequest)


def _routing_is_on() -> bool:
    return sklearn.get_config()["enable_metadata_routing"]
