"""What the audits of a study found, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ssdmm.errors import listing
from ssdmm.evaluation.shortcuts import label_shortcuts
from ssdmm.evaluation.statistics import FEWEST_GROUPS, are_enough
from ssdmm.evaluation.study import OTHER_SPLITS, Study
from ssdmm.identifiers import id_codes

# A control does about as well when its AUC has this share of the best model's gain over chance.
CONTROL_SHARE = 0.8
_INFLATION = 0.02
# A loss of accuracy at a new site that the loss of its training rows does not explain.
_SITE_COST = 0.05


@dataclass(frozen=True)
class Finding:
    """One audit's outcome; ``alarming`` when it should change how the scores are read."""

    title: str
    text: str
    alarming: bool = False


def findings(study: Study, table: pd.DataFrame) -> list[Finding]:
    """Return the findings, given the study's ``table``."""
    found = [_copies(study), _naive(study, table), _control(study, table), _health(study)]
    found += [_sites(study, table), _shortcuts(study), _patients(study), _few_units(study)]
    return [finding for finding in found if finding]


def copy_table(study: Study) -> pd.DataFrame:
    """Return the rows that have a copy, with their family, label and patient."""
    data = study.data
    families = np.arange(len(data)) if study.copies is None else study.copies
    table = pd.DataFrame({"family": families, "name": data.names, "label": data.y})
    table = table.assign(patient=data.groups)[table["family"].duplicated(keep=False)]
    table["family"] = pd.factorize(table["family"])[0] + 1
    return table.sort_values("family", kind="stable")


def _patients(study: Study) -> Finding:
    data, unit = study.data, "images" if study.data.kind == "images" else "rows"
    if data.groups is not None and not data.patients_known:
        return Finding(
            "Patients",
            f"The {unit} that share an id stay on one side of every split, but the data do not say "
            "that all the patients are named. If some are not, the scores are too high and the "
            "intervals too narrow. Name their column with --group.",
        )
    if not data.patients_known:
        return Finding(
            "Patients",
            f"The data do not say whose the {unit} are. If several come from one patient or "
            "source, they can lie in different folds: the scores are then too high and the "
            "intervals too narrow. Name their column with --group.",
        )
    count, groups = id_codes(np.asarray(data.groups)).max() + 1, study.results.groups.max() + 1
    joined = f" Shared copies join them into {groups} groups." if groups < count else ""
    return Finding(
        "Patients",
        f"The {len(data)} {unit} come from {count} patients or groups, and each lies on one side "
        f"of every split.{joined}",
    )


def _few_units(study: Study) -> Finding | None:
    results = study.results
    units = results.units[np.unique(np.concatenate([split.test for split in results.splits]))]
    if are_enough(units):
        return None
    what = "site" if results.holds_out_sites else "row" if results.patients is None else "group"
    advice = {
        "site": " Each site's own scores, in by_site.csv, have intervals.",
        "group": " If the groups are hospitals, name them with --site, not --group.",
    }
    return Finding(
        "Intervals",
        f"The test rows come from too few {what}s ({len(set(units))}; it takes {FEWEST_GROUPS}, "
        "with none holding most rows) to tell how another would score. So the overall scores have "
        f"no intervals or p-values.{advice.get(what, '')}",
    )


def _sites(study: Study, table: pd.DataFrame) -> Finding | None:
    if reasons := " ".join(study.not_run.values()):
        title = OTHER_SPLITS[next(iter(study.not_run))].lower()
        return Finding("Sites", f"There is no {title} score. {reasons}", True)
    score = "accuracy" if "accuracy" in table else "log_density"
    at_home, away, here, there = "", "", "with the sites pooled", "at a site that it never saw"
    if study.held_out_site:
        away = "held_out_site_"
        here = here if study.protocol.is_random else "on the data's own split"
    elif study.pooled:
        at_home = "pooled_"
    elif study.internal:
        at_home, here, there = "internal_", "on folds of the training set", "on the external set"
    else:
        return None
    both = table.dropna(subset=[at_home + score, away + score])
    if both.empty:
        return Finding("Sites", "The sites could not be compared: see the failed fits.", True)
    row = both.loc[both[at_home + score].idxmax()]

    def scores(run: str) -> str:
        if score == "log_density":
            return f"log density {row[run + score]:.2f}"
        auc = "" if pd.isna(row[f"{run}auc"]) else f" and AUC {row[f'{run}auc']:.3f}"
        return f"accuracy {row[run + score]:.1%}{auc}"

    text = f"The best model {here}, {row['model']}, has {scores(at_home)}; {there}, {scores(away)}."
    worse = score == "accuracy" and row[at_home + score] - row[away + score] >= _SITE_COST
    return Finding(
        "Sites", text + " Expect the lower score at a new site." * bool(worse), bool(worse)
    )


def _shortcuts(study: Study) -> Finding | None:
    if not (found := label_shortcuts(study.data, study.results.groups)):
        return None
    named = listing((f"'{name}' ({score:.0%})" for name, score in found.items()), 20)
    return Finding(
        "Other columns",
        f"The label is all but determined by {named}: that is the balanced accuracy of the column "
        "alone, on held-out rows. Unless it merely restates the label, a model can score well by "
        "recognising it instead of the class.",
        True,
    )


def _copies(study: Study) -> Finding:
    title, unit = "Copies", "images" if study.data.kind == "images" else "rows"
    if study.copies is None:
        return Finding(title, "Copies were not sought, so they may lie in different folds.", True)
    table = copy_table(study)
    if table.empty:
        return Finding(title, f"No duplicates or near-copies were found among the {unit}.")
    varied = (table.groupby("family")[["label", "patient"]].nunique() > 1).sum()
    text = (
        f"{len(table)} of {len(study.data)} {unit} are duplicates or near-copies, in "
        f"{table['family'].max()} families. Each family was kept in one fold."
    )
    if varied["patient"]:
        text += f" Families that span patients, who were then kept together: {varied['patient']}."
    if varied["label"]:
        text += f" Families with conflicting labels: {varied['label']}."
    return Finding(title, text, bool(varied["label"]) or len(table) > 0.1 * len(study.data))


def _naive(study: Study, table: pd.DataFrame) -> Finding | None:
    if "naive_accuracy" not in table:
        return None
    gains = (table["naive_accuracy"] - table["accuracy"]).dropna()
    if gains.empty:
        return None
    row = table.loc[gains.idxmax()]
    scores = f"{row['naive_accuracy']:.1%} instead of {row['accuracy']:.1%}"
    if gains.max() < _INFLATION:
        text = f"Ignoring patients and copies would raise no accuracy by {_INFLATION:.0%} or more."
        return Finding("Naive split", text)
    text = f"A naive split, which ignores patients and copies, gives {row['model']} {scores}."
    return Finding("Naive split", text, True)


def _control(study: Study, table: pd.DataFrame) -> Finding | None:
    title = "Outside the lungs"
    if not study.control:
        unchecked = "The control was not run, so what the models rely on is unchecked."
        return Finding(title, unchecked) if study.data.kind == "images" else None
    control = study.control.summary().iloc[0]
    if pd.isna(control["auc"]) or table["auc"].isna().all():
        return Finding(title, "The control could not be compared: see the failed fits.", True)
    best = table.loc[table["auc"].idxmax()]
    text = (
        f"A control that sees only what lies outside the lungs has accuracy "
        f"{with_interval(control, 'accuracy')} and AUC {with_interval(control, 'auc')}; the best "
        f"model, {best['model']}, has {best['accuracy']:.1%} and {best['auc']:.3f}. "
    )
    if control["auc_lower"] <= 0.5 or control["auc"] <= 0.5:
        beaten = " Even so it beats every model." if control["auc"] > best["auc"] else ""
        return Finding(
            title, f"{text}The control is not clearly better than chance.{beaten}", bool(beaten)
        )
    if control["auc"] - 0.5 < CONTROL_SHARE * (best["auc"] - 0.5):
        return Finding(
            title, text + "The lungs add to it, but the rest also tells the classes apart."
        )
    verdict = "The control does about as well as the models."
    if control["auc"] > best["auc"]:
        rival = [fit for fit in study.results.fits if fit.model == best["model"] and not fit.repeat]
        p = replace(study.control, fits=study.control.fits + rival).compare()["auc_p"].min()
        tested = "" if pd.isna(p) else f" (against the best, on the first repeat, p = {p:.2g})"
        verdict = f"The control beats every model{tested}."
    meaning = (
        " The classes differ outside the lungs, as by age, hospital or scanner, so these scores "
        "alone do not show that lung disease is detected."
    )
    return Finding(title, text + verdict + meaning, True)


def _health(study: Study) -> Finding | None:
    parts, alarming = [], False
    for name, run in study.runs().items():
        fits = run.fit_table()
        troubles = {
            "failed, and are left out of the scores": fits["error"],
            "did not converge, and are scored all the same": fits["converged"].eq(False),
            "warned": fits["warnings"].mask(fits["converged"].eq(False), ""),
        }
        for what, texts in troubles.items():
            if (marked := texts.astype(bool)).any():
                alarming |= what != "warned"
                first = texts[marked].iloc[0]
                parts.append(
                    f"In the {name.replace('_', '-')} run, {marked.sum()} of {len(fits)} fits "
                    f"{what}: {listing(_places(fits[marked]), 20)}."
                    + (f" The first said: {first.rstrip('.')}." if isinstance(first, str) else "")
                )
    return Finding("Fits", " ".join(parts), alarming) if parts else None


def _places(fits: pd.DataFrame) -> Iterator[str]:
    """Yield each model with the repeats and folds of these fits."""
    for model, own in fits.groupby("model", sort=False):
        folds = (f"repeat {fit.repeat} fold {fit.fold}" for fit in own.itertuples())
        yield f"{model} ({listing(folds, 2)})"


def with_interval(row: pd.Series, metric: str) -> str:
    """Return a metric of a summary's row, with its 95% interval if it has one."""
    style = ".3f" if metric == "auc" else ".1%"
    lower, upper = row.get(f"{metric}_lower"), row.get(f"{metric}_upper")
    ends = "" if pd.isna(lower) else f" (95% interval {lower:{style}} to {upper:{style}})"
    return f"{row[metric]:{style}}{ends}"
