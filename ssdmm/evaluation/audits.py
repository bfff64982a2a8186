"""What the audits of a study found, in plain words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssdmm.errors import listing
from ssdmm.evaluation.shortcuts import label_shortcuts
from ssdmm.evaluation.study import Study
from ssdmm.identifiers import id_codes

# A control does about as well when its AUC has this share of the best model's gain over chance.
CONTROL_SHARE = 0.8
_INFLATION = 0.02


@dataclass(frozen=True)
class Finding:
    """One audit's outcome; ``alarming`` when it should change how the scores are read."""

    title: str
    text: str
    alarming: bool = False


def findings(study: Study, table: pd.DataFrame) -> list[Finding]:
    """Return the findings, given the study's ``table``."""
    found = [_copies(study), _naive(study, table), _control(study, table), _health(study)]
    found += [_shortcuts(study), _patients(study)]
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
        f"{control['accuracy']:.1%} and AUC {control['auc']:.3f}; the best model, {best['model']}, "
        f"has {best['accuracy']:.1%} and {best['auc']:.3f}. "
    )
    if control["auc_lower"] <= 0.5:
        return Finding(title, text + "The control is not clearly better than chance.")
    if control["auc"] - 0.5 < CONTROL_SHARE * (best["auc"] - 0.5):
        return Finding(
            title, text + "The lungs add to it, but the rest also tells the classes apart."
        )
    verdict = (
        "The control does about as well as the models. The classes differ outside the lungs, as by "
        "age, hospital or scanner, so these scores alone do not show that lung disease is detected."
    )
    return Finding(title, text + verdict, True)


def _health(study: Study) -> Finding | None:
    fits = pd.concat([run.fit_table() for run in study.runs().values()])
    failed, unsettled = fits[fits["error"] != ""], fits[fits["converged"].eq(False)]
    parts = []
    if len(failed):
        first = failed.iloc[0]
        parts.append(
            f"{len(failed)} of {len(fits)} fits failed, and are left out of the scores. "
            f"The first was {first['model']}: {first['error']}"
        )
    if len(unsettled):
        parts.append(
            f"{len(unsettled)} of {len(fits)} fits did not converge, and are scored all the same: "
            f"{listing(unsettled['model'].unique(), 20)}."
        )
    return Finding("Fits", " ".join(parts), True) if parts else None
