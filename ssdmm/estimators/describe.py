"""A fitted mixture in words and tables."""

from typing import Any

import numpy as np
import pandas as pd

from ssdmm.estimators.summary import Summary
from ssdmm.inference.comparison.structure import MARGIN

_SHOWN_PARTS, _SHOWN_EFFECTS = 20, 40
_STATISTICS = {
    "correlations": "distance of the correlations from the model's",
    "tails": "nats from the median row to the farthest 2%",
    "zeros": "SD of the number of zeros in a row",
}


def summarise(mixture: Any) -> Summary:
    """What a reader needs to know about a fitted ``Mixture``, from its public attributes."""
    census, columns = mixture.census_, len(mixture.columns_)
    title = (
        f"Mixture of {mixture.n_components_} {mixture.family} component(s), fitted by "
        f"{mixture.method} to {census.rows:,} rows of {columns} columns (embed={mixture.embed})"
    )
    blocks: list[str | pd.DataFrame | Summary] = [mixture.diagnostics_.message]
    if mixture.counting_.reason:
        blocks.append(_about_counts(mixture))
    if mixture.family == "ssd" and not mixture.counts_:
        blocks.append(_about_structure(mixture))
    if (census.zeros and not mixture.counts_) or census.missing:
        blocks.append(
            f"The rows hold {census.zeros:,} zeros, which are modelled, and "
            f"{census.missing:,} missing parts, which are marginalised."
        )
    if census.censored:
        blocks.append(
            f"{census.censored:,} entries are below a detection limit, and count as censored. "
            "impute() estimates them."
        )
    if len(modes := mixture.modes_) > 1:
        blocks.append(_about_modes(modes, mixture.method))
    model, drawn = mixture.density_.posterior.model, mixture.method != "ml"
    where, intervals = (
        " at the mean covariates" * bool(model.regressions),
        ", with 90% intervals" * drawn,
    )
    blocks += [f"Typical rows{where}{intervals}:", _components(mixture)]
    if columns > _SHOWN_PARTS:
        blocks.append(f"profiles() gives the other {columns - _SHOWN_PARTS} columns.")
    blocks += _effects(mixture)
    if mixture.criteria_ is not None:
        blocks += ["Number of components:", mixture.selection_.round(2)]
        if 1 < mixture.n_components_ == mixture.max_components:
            blocks.append("The largest number tried won, so raise max_components.")
    if mixture.weight_prior == "sparse":
        blocks += ["Components that hold rows:", mixture.occupied_.round(3).to_frame().T]
    blocks += _checks(mixture)
    if drawn:
        priors = {n: line for part in model.used for n, line in part.describe(model.priors).items()}
        blocks += ["Priors:", pd.DataFrame({"prior": priors})]
    return Summary(title, blocks)


def _about_counts(mixture: Any) -> str:
    reason = mixture.counting_.reason
    if not mixture.counts_:
        return (
            f"The rows are whole numbers, but are taken as exact shares, not as counts: {reason}. "
            "If they are counts, give counts=True."
        )
    text = f"The rows are taken as multinomial counts: {reason}."
    text += " For exact shares, give counts=False." * (mixture.counts == "auto")
    fixed = " Counts fix the scale a = 1, and have no correlation or heavy tails."
    return text + fixed * (mixture.family == "ssd")


def _about_structure(mixture: Any) -> str:
    chosen = mixture.correlation_, mixture.tails_
    text = "Structure: correlation={!r}, tails={!r}".format(*chosen)
    text += " (the paper's model)" * (chosen == ("none", "light"))
    if len(scores := mixture.structures_.score) < 2:
        return text + "."
    measure = "half of BIC" if mixture.method == "ml" else "log evidence"
    rivals = (scores.drop(chosen) - scores[chosen]).sort_values(ascending=False)
    listed = ", ".join("{}/{} {:+.1f}".format(*name, gap) for name, gap in rivals.items())
    why = f"the simplest within {MARGIN:g} nats of the best by {measure}"
    return f"{text}, {why}. The others: {listed}."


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


def _cell(mixture: Any, centre: float, lower: float, upper: float) -> str:
    if np.isnan(centre):
        return "not measured"
    return f"{centre:.3g}" + f" [{lower:.3g}, {upper:.3g}]" * (mixture.method != "ml")


def _components(mixture: Any) -> pd.DataFrame:
    weights, table = np.exp(mixture.density_.posterior.flat["weights"]), {}
    for k, profile in mixture.profiles().groupby("component"):
        cells = [_cell(mixture, weights[:, k].mean(), *np.quantile(weights[:, k], [0.05, 0.95]))]
        for row in profile[:_SHOWN_PARTS].itertuples():
            presence, cell = (
                getattr(row, "presence", 1),
                _cell(mixture, row.mean, row.lower, row.upper),
            )
            cell += f", present in {presence:.0%}" * (presence < 1)
            if (detected := getattr(row, "detected", 1)) < 0.995 * presence and row.mean > 0:
                cell += f", detected in {detected:.0%}"
            cells.append("never seen" if "presence" in profile and row.mean == 0 else cell)
        table[f"component {k}"] = cells
    return pd.DataFrame(table, ["(weight)", *mixture.columns_[:_SHOWN_PARTS]])


def _effects(mixture: Any) -> list:
    blocks: list = []
    parts = mixture.density_.posterior.model.regressions
    for of in ("location", "membership"):
        if any(part.terms for part in parts if part.name.startswith(of)):
            table = mixture.effects(of=of)
            if of == "location" and not any(part.name == "location_by_component" for part in parts):
                table = table[table.component == 0].drop(columns="component")
            shown = table[:_SHOWN_EFFECTS].set_index(list(table.columns[:-3]))
            cells = [_cell(mixture, *row) for row in shown.to_numpy()]
            blocks += [
                f"Effects on the {of}, for one unit of each term:",
                pd.DataFrame({"effect": cells}, shown.index),
            ]
            if len(table) > len(shown):
                blocks.append(f"effects(of={of!r}) gives the other {len(table) - len(shown)}.")
    return blocks


def _checks(mixture: Any) -> list:
    if not (checks := mixture.checks_):
        return []
    rows = [
        (_STATISTICS[n], f"{c.observed:.3g}", f"{c.expected:.3g} ± {c.sd:.2g}")
        for n, c in checks.items()
    ]
    table = pd.DataFrame(rows, list(checks), ["statistic", "data", "model"])
    table["verdict"] = ["passed" if check.passed else "FAILED" for check in checks.values()]
    ssd = "" if mixture.family == "ssd" else "family='ssd' with "
    more = "a larger n_components, or covariates in location="
    advice = {
        "correlations": more if mixture.correlation_ == "full" else f"{ssd}correlation='full'",
        "tails": "looking at the rows of highest novelty()"
        if mixture.tails_ == "heavy"
        else f"{ssd}tails='heavy'",
        "zeros": "a larger n_components",
    }
    if mixture.counts_:
        advice |= {"correlations": more, "tails": "looking at the rows of highest novelty()"}
    failed = (name for name, check in checks.items() if not check.passed)
    return [
        "Predictive checks:",
        table,
        *(f"The model misses the {n}: try {advice[n]}." for n in failed),
    ]
