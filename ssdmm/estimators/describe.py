"""Labels and words for a fitted mixture: its ArviZ data, its profiles and its summary."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ssdmm.inference.posterior import Posterior
from ssdmm.models.embedding import Embedding
from ssdmm.models.priors import WEIGHTS

if TYPE_CHECKING:
    import xarray as xr

    from ssdmm.estimators.mixture import Mixture

_SHOWN_PARTS = 20


@dataclass(repr=False)
class Summary:
    """A title, then paragraphs and tables. It prints as text and shows as HTML in a notebook."""

    title: str
    blocks: list["str | pd.DataFrame | Summary"]

    def __repr__(self) -> str:
        pieces = [b.to_string() if isinstance(b, pd.DataFrame) else str(b) for b in self.blocks]
        return "\n\n".join([self.title, *pieces])

    def _repr_html_(self) -> str:
        pieces = [f"<p><strong>{escape(self.title)}</strong></p>"]
        for block in self.blocks:
            if isinstance(block, str):
                pieces.append(f"<p>{escape(block)}</p>")
            elif isinstance(block, Summary):
                pieces.append(block._repr_html_())
            else:
                pieces.append(block.to_html(escape=True))
        return f"<div>{''.join(pieces)}</div>"


def inference_data(
    posterior: Posterior, stats: dict[str, np.ndarray], parts: list[str]
) -> "xr.DataTree":
    """The draws, the sampler's statistics and the rows, as ArviZ and PyMC expect them."""
    import xarray as xr

    target, leading = posterior.target, ("chain", "draw")
    laws = {"weights": WEIGHTS, **target.family.variables}
    sizes = zip(leading, posterior.draws["weights"].shape, strict=False)
    samples = {dim: np.arange(size) for dim, size in sizes}
    variables = {
        name: ((*leading, *law.dims), law.constrain(posterior.draws[name]))
        for name, law in laws.items()
    }
    observed = np.nan_to_num(target.family.observed(target.values))
    groups = {
        "posterior": xr.Dataset(
            variables, samples | target.family.coords(target.components, parts)
        ),
        "observed_data": xr.Dataset(
            {"y": (("row", "part"), observed)}, {"row": np.arange(len(observed)), "part": parts}
        ),
    }
    if stats:
        groups["sample_stats"] = xr.Dataset({k: (leading, v) for k, v in stats.items()}, samples)
    return xr.DataTree.from_dict(groups)


def profiles(
    posterior: Posterior, embedding: Embedding, columns: list[str], ends: list[float]
) -> pd.DataFrame:
    """Each component's typical row by draw, summarised by part."""
    every = 1 + len(posterior.flat["weights"]) // 1001
    frames = []
    for k in range(posterior.target.components):
        linked = {name: array[::every, k] for name, array in posterior.flat.items()}
        rows = embedding.inverse(posterior.target.family.typical(linked))
        lower, upper = np.quantile(rows, ends, axis=0)
        summary = {"mean": rows.mean(0), "lower": lower, "upper": upper}
        frames.append(pd.DataFrame({"component": k, "part": columns} | summary))
    return pd.concat(frames, ignore_index=True)


def summarise(mixture: "Mixture") -> Summary:
    """What a reader needs to know about a fitted mixture."""
    rows, columns = mixture.training_.shape
    title = (
        f"Mixture of {mixture.n_components_} {mixture.family} component(s), fitted by "
        f"{mixture.method} to {rows:,} rows of {columns} columns (embed={mixture.embed})"
    )
    blocks: list[str | pd.DataFrame | Summary] = [mixture.diagnostics_.message]
    if mixture.n_zeros_ or mixture.n_missing_:
        blocks.append(
            f"The rows hold {mixture.n_zeros_:,} zeros, which are modelled, and "
            f"{mixture.n_missing_:,} missing parts, which are marginalised."
        )
    if len(modes := mixture.modes_) > 1:
        blocks.append(_about_modes(modes, mixture.method))
    drawn = mixture.method != "ml"
    blocks += ["Typical rows" + (", with 90% intervals:" if drawn else ":"), _components(mixture)]
    if columns > _SHOWN_PARTS:
        blocks.append(f"profiles() gives the other {columns - _SHOWN_PARTS} columns.")
    if mixture.criteria_ is not None:
        blocks += ["Number of components:", mixture.selection_.round(2)]
        if 1 < mixture.n_components_ == mixture.max_components:
            blocks.append("The largest number tried won, so raise max_components.")
    if mixture.weight_prior == "sparse":
        blocks += ["Components that hold rows:", mixture.occupied_.round(3).to_frame().T]
    if drawn:
        laws = {"weights": WEIGHTS, **mixture._posterior.target.family.variables}
        priors = {name: law.describe(mixture.priors_[name]) for name, law in laws.items()}
        blocks += ["Priors:", pd.DataFrame({"prior": priors})]
    return Summary(title, blocks)


def _about_modes(modes: pd.DataFrame, method: str) -> str:
    shares = modes.share[modes.status == "used"]
    if method == "ml":
        outcome = "this is the highest one without a degenerate component"
    elif len(shares) > 1:
        listed = ", ".join(f"{share:.1%}" for share in shares)
        outcome = f"the draws move between {len(shares)} modes, with shares of {listed}"
    elif (modes.status == "joined").any():
        outcome = "the draws come from the heaviest and those joined to it by a shallow dip"
    else:
        outcome = "the draws come from the heaviest, as the others hold almost no mass"
    return f"The search met other local peaks (see modes_); {outcome}."


def _components(mixture: "Mixture") -> pd.DataFrame:
    def cell(mean: float, lower: float, upper: float) -> str:
        return f"{mean:.3g}" if mixture.method == "ml" else f"{mean:.3g} [{lower:.3g}, {upper:.3g}]"

    weights, table = np.exp(mixture._posterior.flat["weights"]), {}
    for k, profile in mixture.profiles().groupby("component"):
        shown = profile[["mean", "lower", "upper"]].to_numpy()[:_SHOWN_PARTS]
        weight = cell(weights[:, k].mean(), *np.quantile(weights[:, k], [0.05, 0.95]))
        table[f"component {k}"] = [weight, *(cell(*row) for row in shown)]
    return pd.DataFrame(table, ["(weight)", *mixture.columns_[:_SHOWN_PARTS]])
