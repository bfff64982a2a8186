"""The models that a benchmark knows by name."""

import re
from collections.abc import Iterable
from operator import methodcaller
from typing import Any

from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import ssdmm
from ssdmm.errors import InputError, listing
from ssdmm.estimators.routing import takes
from ssdmm.evaluation.fitting import Variant
from ssdmm.evaluation.references import CovariatesAlone, FilledParts, MatchedClusters, TunedSVM
from ssdmm.features import networks

FAMILY_BY_ACRONYM = {
    "GMM": "gaussian",
    "Gamma-MM": "gamma",
    "DMM": "dirichlet",
    "SDMM": "scaled-dirichlet",
    "SSDMM": "ssd",
    "LNMM": "logistic-normal",
}
AUTO = "SSD-auto"  # The estimators' default. Every other mixture has the paper's structure.
PAPER_STRUCTURE = {"correlation": "none", "tails": "light", "counts": False}
_PLAIN = [f"{family}-{method}" for family in FAMILY_BY_ACRONYM for method in ("ML", "B")]
MIXTURES = [*_PLAIN, AUTO]
PAPER_MODELS = [name for name in _PLAIN if name != "Gamma-MM-B" and "LNMM" not in name]
DEFAULT_MODELS = [*PAPER_MODELS, "LNMM-ML", "LNMM-B", AUTO, "SVM", "Majority"]

COVARIATES = "Covariates"

_KNOWN = [*MIXTURES, "SVM", "Majority", COVARIATES, "SGS", "SS"]
_SPELLINGS = {name.lower(): name for name in _KNOWN} | {"logistic-normal": "LNMM-ML"}
_NETWORK = re.compile(r"(SGS|SS)(?:\[(.+)\])?", re.I)
_CONJUGATE = ("GMM", "LNMM")
_TAKE_ZEROS = ("dirichlet", "scaled-dirichlet", "ssd")


def model_names(names: str | Iterable[str]) -> list[str]:
    """Return the names as the tables spell them, from a list or a text with commas."""
    found = []
    for name in map(str.strip, names.split(",") if isinstance(names, str) else names):
        if network := _NETWORK.fullmatch(name):
            networks.require()
            found.append(network[1].upper() + name[network.end(1) :])
        elif name.lower() in _SPELLINGS:
            found.append(_SPELLINGS[name.lower()])
        elif name:
            raise InputError(f"There is no model '{name}'. Choose from {listing(_KNOWN, 20)}.")
    return list(dict.fromkeys(found))


def classifiers(
    names: list[str],
    mixture: dict[str, Any],
    network: dict[str, Any] | None = None,
    zeros: bool = False,
    reduce: bool = False,
    limits: bool = False,
) -> dict[str, Any]:
    """Return the named classifiers, for ``cross_validate``.

    ``mixture`` holds the arguments of every mixture, ``embed`` among them; its ``method`` is that
    of the Bayesian ones. ``network`` holds those of SGS and SS. With ``zeros``, a model that
    cannot take zeros and blanks, or the ``limits`` if there are any, gets them replaced. With
    ``reduce``, the mixtures get the features through a ``Reduction``, as in ``ImageClassifier``.
    """
    models: dict[str, Any] = {}
    for name in names:
        if match := _NETWORK.fullmatch(name):
            models[name] = _network(match, names, network or {})
        elif name == "Majority":
            models[name] = DummyClassifier()
        elif name == COVARIATES:
            models[name] = CovariatesAlone()
        elif name == "SVM":
            models[name] = _filled(TunedSVM(is_compositional(mixture)), zeros)
        else:
            model = ssdmm.MixtureClassifier(**_arguments(name, mixture))
            exact = model.embed == "closure" and model.family in _TAKE_ZEROS
            exact &= not limits or takes(model, "limits")
            models[name] = _filled(_reduced(model, reduce), zeros and not exact)
    return models


def clusterers(
    names: list[str],
    mixture: dict[str, Any],
    classes: int | None = None,
    zeros: bool = False,
    reduce: bool = False,
) -> dict[str, Any]:
    """Return the mixtures among the names, to be fitted without labels.

    Given ``classes``, each has that many components, matched with the classes. Zeros are replaced
    for every family alike, or their densities could not be compared.
    """
    models = {}
    for name in (name for name in names if name in MIXTURES):
        model: Any = ssdmm.Mixture()
        arguments = _arguments(name, mixture)
        model.set_params(**{key: arguments[key] for key in model.get_params() if key in arguments})
        if classes:
            density = not reduce and model.embed != "minmax"
            model.set_params(n_components=classes)
            model = MatchedClusters(_reduced(model, reduce), density)
        else:
            model = _reduced(model, reduce)
        models[name] = _filled(model, zeros)
    return models


def control() -> dict[str, Any]:
    """Return the model for the texture outside the lungs, which some images may lack."""
    return {"Outside the lungs": make_pipeline(SimpleImputer(), ssdmm.Reduction(), TunedSVM())}


def is_network(name: str) -> bool:
    """Tell whether the name is that of SGS or SS, on any backbone."""
    return bool(_NETWORK.fullmatch(name))


def is_compositional(mixture: dict[str, Any]) -> bool:
    """Tell whether the mixtures' ``embed`` reads rows as parts of a whole."""
    return mixture["embed"] in ("closure", "logratio")


def _arguments(name: str, mixture: dict[str, Any]) -> dict[str, Any]:
    family, _, kind = name.rpartition("-")
    sampler = "gibbs" if family in _CONJUGATE else "nuts"
    method = "ml" if kind == "ML" else mixture.get("method", sampler)
    fixed = {"n_jobs": 1, "progress": False, "random_state": None}
    own = {} if name == AUTO else {"family": FAMILY_BY_ACRONYM[family], **PAPER_STRUCTURE}
    return fixed | mixture | {"family": "ssd", "method": method} | own


def _network(match: re.Match, names: list[str], network: dict[str, Any]) -> Any:
    partner = "SGS" + match[0][match.end(1) :]
    if match[1] == "SS" and partner in names:
        return Variant(partner, methodcaller("with_kernel", "linear"))
    arguments: dict[str, Any] = {"progress": False, "random_state": None} | network
    if match[2]:
        arguments["backbone"] = match[2]
    return ssdmm.SGSClassifier(kernel="linear" if match[1] == "SS" else "gaussian", **arguments)


def _reduced(model: Any, needed: bool) -> Any:
    return make_pipeline(ssdmm.Reduction(), model) if needed else model


def _filled(model: Any, needed: bool) -> Any:
    return make_pipeline(FilledParts(), model) if needed else model
