"""From options to the objects that they name."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssdmm.cli.messages import say
from ssdmm.cli.options import given, is_composition, refuse
from ssdmm.errors import InputError, listing

if TYPE_CHECKING:
    from ssdmm.data.observations import Observations

_TEXTURE_SETS = {"glcm": "default"} | {n: n for n in ("default", "paper", "structure", "all")}


def split_features(features: str | None) -> tuple[str | None, str | None]:
    """Return the texture set and the backbone that ``--features`` names."""
    first, _, rest = (features or "glcm").partition("+")
    if first.lower() in _TEXTURE_SETS:
        return _TEXTURE_SETS[first.lower()], rest or None
    if rest.lower() in _TEXTURE_SETS:
        return _TEXTURE_SETS[rest.lower()], first
    return None, features


def feature_extractor(
    features: str | None, lungs: str | None, *, jobs: int | None, seed: int, **training: Any
) -> Any:
    """Return the transformer for ``--features`` and ``--lungs``; ``training`` is for a network."""
    from ssdmm.features import TextureFeatures

    texture_set, backbone = split_features(features)
    texture = None
    if texture_set:
        texture = TextureFeatures(texture_set, **given(lungs=lungs, n_jobs=jobs))
    elif lungs != "none":
        refuse("A network sees the whole image", lungs=lungs)
    if backbone is None:
        refuse("Texture features train no network", **training)
        return texture
    from ssdmm.features import DeepFeatures, networks

    networks.require()
    return DeepFeatures(backbone, texture=texture, random_state=seed, **given(**training))


def network_classifier(
    name: str, features: str | None, lungs: str | None, *, seed: int, **training: Any
) -> Any:
    """Return SGS or SS, on SqueezeNet or on the backbone that ``--features`` names."""
    import ssdmm
    from ssdmm.features import networks

    networks.require()
    if features and split_features(features)[0]:
        raise InputError(f"{name} takes no texture features. Give --features a backbone alone.")
    refuse("A network sees the whole image", lungs=None if lungs == "none" else lungs)
    kernel = "gaussian" if name == "SGS" else "linear"
    return ssdmm.SGSClassifier(kernel, random_state=seed, **given(backbone=features), **training)


def mixtures(data: "Observations", settings: dict[str, Any], reduce: bool, **decision: Any) -> Any:
    """Return a classifier for a table or for images' features; without labels, a mixture."""
    from sklearn.pipeline import make_pipeline

    import ssdmm
    from ssdmm.estimators.images import default_components
    from ssdmm.estimators.reduction import is_wide

    images = data.kind == "images"
    wide = reduce and not images and is_wide(data.X, is_composition(settings.get("embed")))
    model: Any
    if data.y is None:
        refuse(f"{data.source} has no labels (name their column with --label)", **decision)
        model = ssdmm.Mixture(**settings)
    else:
        if images or wide:
            settings = {"embed": "whiten", "n_components": default_components(data.y)} | settings
        classes = sorted(set(data.y.tolist()) - {""})
        model = ssdmm.MixtureClassifier(**settings, **decision_settings(classes, **decision))
    if not wide:
        return model
    say(f"Reducing the {data.X.shape[1]} features to a few; --no-reduce models them all, slowly.")
    return make_pipeline(ssdmm.Reduction(), model)


def pooled_classifier(data: "Observations", seed: int, **decision: Any) -> Any:
    """Return the default classifier of images' features."""
    import ssdmm

    classes = sorted(set(() if data.y is None else data.y.tolist()))
    return ssdmm.PooledNormalClassifier(random_state=seed, **decision_settings(classes, **decision))


def chosen_covariates(data: "Observations", names: str | None) -> Any:
    """Return the columns of a manifest that ``--covariates`` names."""
    from ssdmm.data.names import fold

    if names is None:
        return None
    columns = {
        fold(column): column for column in (() if data.covariates is None else data.covariates)
    }
    wanted = [name.strip() for name in names.split(",")]
    if data.covariates is None or any(fold(name) not in columns for name in wanted):
        raise InputError(
            f"--covariates must name columns of a manifest or of --metadata that have no other "
            f"role. {data.source} has {listing(columns.values(), 20) or 'none'}, not {names}."
        )
    return data.covariates[list(dict.fromkeys(columns[fold(name)] for name in wanted))]


def change_decision(
    model: Any, class_prior: str | None, threshold: float | None, positive: str | None
) -> None:
    """Give a fitted classifier other class priors or another threshold."""
    from ssdmm.estimators.predictions import final_model

    decision = given(class_prior=class_prior, threshold=threshold, positive=positive)
    inner = final_model(model)
    if not hasattr(inner, "threshold"):
        refuse("The model is not a classifier", **decision)
    if not hasattr(inner, "class_prior"):
        refuse("The model is not a mixture classifier", class_prior=class_prior)
    if decision:
        inner.set_params(
            **decision_settings(inner.classes_, **{"positive": inner.positive} | decision)
        )


def load_model(path: Path, jobs: int | None) -> Any:
    """Return a saved model that uses these cores, whatever it was fitted with."""
    import ssdmm
    from ssdmm.estimators.predictions import final_model

    model = ssdmm.load(path)
    if not hasattr(model, "predict_proba"):
        raise InputError(f"{path} holds a {type(model).__name__}, which makes no predictions.")
    inner = final_model(model)
    for part in (inner, *getattr(inner, "mixtures_", ()), texture_of(model)):
        if hasattr(part, "n_jobs"):
            part.n_jobs = jobs or -1
    return model


def first_step(model: Any) -> Any:
    """Return the estimator that reads a table's own columns."""
    return first_step(model.steps[0][1]) if hasattr(model, "steps") else model


def texture_of(model: Any) -> Any:
    """Return the texture features inside a model or an extractor, or None."""
    from ssdmm.estimators.images import texture_in

    return texture_in(getattr(model, "features_", None) or getattr(model, "features", model))


def settle_masks(
    data: "Observations", model: Any, *, folder: Any, lungs: str | None, label: str | None = None
) -> "Observations":
    """Keep a manifest's masks unless ``--lungs`` was chosen or the model has no use for them."""
    texture = texture_of(model)
    if texture is None:
        refuse("A network sees the whole image", masks=folder)
    if data.masks is None:
        refuse(f"There are no masks for {data.source}", mask_label=label)
        return data
    whole = texture is None or (texture.lungs == "none" and not getattr(model, "own_masks_", False))
    if folder is None and (lungs or whole):
        refuse("The masks are not used", mask_label=label)
        say(f"Not using the masks that {data.source} lists.")
        return dataclasses.replace(data, masks=None)
    if label is not None:
        if not all(part.strip().isdecimal() for part in label.split(",")):
            raise InputError(f"Write --mask-label as whole numbers, like 1 or 1,2, not {label}.")
        texture.set_params(mask_label=[int(part) for part in label.split(",")])
    say(f"Measuring inside your own masks, from {folder or data.source}.")
    return data


def decision_settings(
    classes: Any,
    class_prior: str | None = None,
    threshold: float | None = None,
    positive: Any = None,
) -> dict[str, Any]:
    """Return a classifier's arguments for ``--class-prior``, ``--threshold`` and ``--positive``."""
    from ssdmm.classes import positive_class

    if threshold is not None or positive is not None:
        positive = positive_class(classes, positive)
    if threshold is not None and positive is not None:
        say(f"Calling {positive} from a probability of {threshold:g} up.")
    return given(
        class_prior=parse_shares(classes, class_prior, "--class-prior"),
        threshold=threshold,
        positive=positive,
    )


def parse_shares(classes: Any, text: str | None, option: str) -> dict[Any, float] | str | None:
    """Return the classes' shares from an option's text, such as A=0.9,B=0.1."""
    if text is None or text == "uniform":
        return text
    by_name = {str(name): name for name in classes}
    try:
        pairs = (entry.rsplit("=", 1) for entry in text.split(","))
        return {by_name[name.strip()]: float(share) for name, share in pairs}
    except (KeyError, ValueError):
        example = ",".join(f"{name}={1 / len(by_name):.2g}" for name in by_name)
        raise InputError(f"Write {option} as uniform or like {example}, not {text}.") from None
