"""Between objects and a tree of records, whose leaves are JSON's values and NumPy arrays."""

import os
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ssdmm.errors import InputError
from ssdmm.storage.schema import RECORDS

_NAMES = {f"ssdmm.{record.place}": name for name, record in RECORDS.items()}


class Node(NamedTuple):
    """A record: its kind, an estimator's arguments, and its fields (none if it is not fitted)."""

    kind: str
    arguments: dict[str, Any]
    fields: dict[str, Any]


def describe(value: Any, include_data: bool) -> Any:
    """The tree of an object: lists, tuples, dicts, arrays, plain values and ``Node``s."""

    def each(items: dict) -> dict:
        return {key: describe(item, include_data) for key, item in items.items()}

    if name := _NAMES.get(f"{type(value).__module__}:{type(value).__name__}"):
        record = RECORDS[name]
        wanted = {k: a for k, a in record.fields.items() if include_data or k not in record.data}
        stated = (attribute for key, attribute in wanted.items() if key not in record.derived)
        fitted = not record.estimator or any(attribute in vars(value) for attribute in stated)
        fields = {
            k: getattr(value, a)
            for k, a in wanted.items()
            if fitted and (k not in record.optional or hasattr(value, a))
        }
        return Node(
            name, each(value.get_params(deep=False)) if record.estimator else {}, each(fields)
        )
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case list() | tuple():
            items = [describe(item, include_data) for item in value]
            return items if isinstance(value, list) else tuple(items)
        case dict():
            return {describe(key, include_data): item for key, item in each(value).items()}
        case Pipeline():
            return Node("Pipeline", {}, each({"steps": value.steps}))
        case pd.DataFrame():
            columns = {name: np.asarray(column) for name, column in value.items()}
            return Node("Frame", {}, each({"index": np.asarray(value.index), "columns": columns}))
        case np.random.RandomState() | np.random.Generator():
            return None  # A generator has moved on since the fit, so it cannot repeat it.
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise InputError(
        f"A {type(value).__name__} cannot be saved without pickle; use ssdmm's classes."
    )


def build(tree: Any) -> Any:
    """The inverse of ``describe``. A record that does not fit the schema raises an error."""
    match tree:
        case Node(kind="Pipeline"):
            return Pipeline(**build(tree.fields))
        case Node(kind="Frame"):
            return pd.DataFrame(tree.fields["columns"], tree.fields["index"])
        case Node():
            return _record(tree)
        case list() | tuple():
            return type(tree)(map(build, tree))
        case dict():
            return {key: build(item) for key, item in tree.items()}
    return tree


def _record(node: Node) -> Any:
    record, fields = RECORDS[node.kind], build(node.fields)
    kind = resolve_name(f"ssdmm.{record.place}")
    attributes = {record.fields[key]: item for key, item in fields.items()}
    if not record.estimator:
        return kind(**attributes)
    built = kind(**build(node.arguments))
    if fields:
        has_data = all(fields.get(key) is not None for key in record.data)
        spare = {*record.optional, *record.data, *(record.derived if has_data else ())}
        if lacking := record.fields.keys() - fields.keys() - spare:
            raise ValueError(f"its {node.kind} lacks {', '.join(sorted(lacking))}")
        vars(built).update({record.fields[key]: None for key in record.data} | attributes)
    return built
