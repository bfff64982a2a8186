"""From the tree of each released format to that of the next. Nothing else knows an old form."""

from collections.abc import Callable
from typing import Any

from ssdmm.storage.records import Node

# The format-1 records that were estimators; the others kept their fields in ``arguments``.
_ESTIMATORS_1 = [
    "Mixture",
    "MixtureClassifier",
    "SimplexMap",
    "Reduction",
    "ImageClassifier",
    "SGSClassifier",
    "TextureFeatures",
    "DeepFeatures",
]


def upgrade(tree: Any, written: int) -> Any:
    """A tree in the current format, from one in the format that it was ``written`` in."""
    steps: dict[int, Callable[[Node], Node]] = {1: _from_1}
    if written < 1:
        raise ValueError(f"there is no format {written}")
    for step in (step for number, step in steps.items() if number >= written):
        tree = _walk(tree, step)
    return tree


def _walk(tree: Any, change: Callable[[Node], Node]) -> Any:
    """Change every record, the innermost first."""
    match tree:
        case Node(kind, arguments, fields):
            return change(Node(kind, _walk(arguments, change), _walk(fields, change)))
        case list() | tuple():
            return type(tree)(_walk(item, change) for item in tree)
        case dict():
            return {key: _walk(item, change) for key, item in tree.items()}
    return tree


def _value(kind: str, **fields: Any) -> Node:
    return Node(kind, {}, fields)


def _from_1(node: Node) -> Node:
    kind, arguments = node.kind, node.arguments
    if kind == "pipeline":
        return _value("Pipeline", steps=[tuple(step) for step in node.fields["content"]])
    if kind not in _ESTIMATORS_1:
        return Node(kind, {}, arguments)
    fields = {name.removesuffix("_"): item for name, item in node.fields.items()}
    if kind in ("Mixture", "MixtureClassifier"):
        arguments = arguments | {"correlation": "none", "tails": "light", "counts": False}
    if kind == "Mixture" and fields:
        fields = _mixture_from_1(arguments["family"], fields)
    if kind in ("Mixture", "MixtureClassifier") and fields:
        fields["counting"] = _value("Counting", counts=False, reason="")
    if kind == "MixtureClassifier" and fields:
        classes = fields["classes"].tolist()
        if not len(classes) == len(fields["mixtures"]) == len(fields["class_counts"]):
            raise ValueError("its classes do not fit its mixtures")
        if arguments["threshold"] is not None and arguments["positive"] is None:
            arguments["positive"] = classes[-1]  # It was the later one, whatever its name.
    return Node(kind, arguments, fields)


def _mixture_from_1(family: str, old: dict[str, Any]) -> dict[str, Any]:
    components, values = old["draws"]["weights"].shape[-1], old["training"]
    if values.shape != (len(old["rows"]), len(old["columns"])):
        raise ValueError("its rows do not fit their names")
    if any(array.shape != old["draws"]["weights"].shape[:2] for array in old["stats"].values()):
        raise ValueError("its statistics do not fit its draws")
    model = _value(
        "Model",
        family=_value(family, columns=len(old["variance"]), components=components),
        presence=_value("Presence", components=components, parts=tuple(old["zero_parts"])),
        regressions=(),
        priors=old["priors"],
        variance=old["variance"],
    )
    density = _value(
        "Density",
        structure=_value("Structure", family=family),
        reading=_value("Reading", embedding=old["embedding"], designs={}),
        posterior=_value("Posterior", model=model, draws=old["draws"], rows=len(values)),
    )
    same = ("n_features_in", "feature_names_in", "columns", "diagnostics", "converged")
    return {name: old[name] for name in same if name in old} | {
        "density": density,
        "training": _value("Rows", values=values, rows=old["rows"], columns=old["columns"]),
        "sample_stats": old["stats"],
        "modes": old["search"],
        "selection": old["criteria"],
        "structures": [],
    }
