"""All that a benchmark found, and the tables that join its runs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from ssdmm.data.observations import Observations
from ssdmm.errors import InputError
from ssdmm.evaluation.cohort import chosen_columns, cohort_table, subgroups_of
from ssdmm.evaluation.protocol import Protocol
from ssdmm.evaluation.results import Results

# The side runs that score the same models on other splits, and what each one's scores are called.
OTHER_SPLITS = {
    "held_out_site": "Held-out-site",
    "pooled": "Pooled",
    "internal": "Internal",
    "naive": "Naive",
}


@dataclass(repr=False)
class Study:
    """All that a benchmark found. Each side run has one repeat, and is None where it was not run.

    ``naive`` ignores patients and copies, ``control`` sees only what lies outside the lungs, and
    ``clustering`` sees no labels. With several sites, ``held_out_site`` leaves each out in turn or,
    where the main run does so, ``pooled`` mixes them. Beside an external test set, ``internal``
    cross-validates the training rows. ``patients`` is the main run, pooled by patient.
    """

    data: Observations
    protocol: Protocol
    results: Results
    models: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]
    seconds: dict[str, float]
    left_out: dict[str, str]
    copies: np.ndarray | None = None
    naive: Results | None = None
    control: Results | None = None
    clustering: Results | None = None
    held_out_site: Results | None = None
    pooled: Results | None = None
    internal: Results | None = None
    patients: Results | None = None
    external: bool = False
    covariates: list[str] = field(default_factory=list)
    subgroups: list[str] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)  # Why a side run could not be made.

    @property
    def design(self) -> str:
        """How the models were scored, in words."""
        if not self.external:
            return str(self.protocol)
        return str(self.protocol).replace("the data's own split", "an external test set")

    def runs(self) -> dict[str, Results]:
        """Return the main run and those side runs that were made, by name."""
        sides = {name: getattr(self, name) for name in (*OTHER_SPLITS, "control", "clustering")}
        return {"main": self.results} | {name: run for name, run in sides.items() if run}

    def table(self, bootstrap: int = 1000) -> pd.DataFrame:
        """Return ``Results.summary`` with each model's scores in the side runs."""
        table = self.results.summary(bootstrap)
        scores = ["log_density"] if self.data.y is None else ["accuracy", "auc"]
        for name, other in self.runs().items():
            if name in OTHER_SPLITS:
                found = other.summary(0).set_index("model")[scores]
                table = table.join(found.add_prefix(f"{name}_"), on="model")
        if run := self.clustering:
            found = run.summary(0).set_index("model").add_prefix("cluster_")
            found["adjusted_rand"] = {
                model: adjusted_rand_score(
                    run.truth[run.pooled(fits)], run.pooled(fits, "predicted")
                )
                for model in run.models
                if (fits := run.finished(model))
            }
            wanted = ["cluster_accuracy", "adjusted_rand"]
            if self.data.kind == "table" and "log_density" not in table:
                found = found.rename(columns={"cluster_log_density": "log_density"})
                wanted.append("log_density")
            table = table.join(found.filter(wanted), on="model")
        return table

    def by_site(self, bootstrap: int = 1000) -> pd.DataFrame:
        """Return each model's scores at each ``site``, in the main ``run`` and in the other one."""
        if self.data.sites is None:
            raise InputError(f"{self.data.source} has no sites. Name their column with --site.")
        sites = subgroups_of(pd.Series(self.data.sites, dtype=object))
        runs = self.runs()
        names = [name for name in ("main", "held_out_site", "pooled", "internal") if name in runs]
        tables = {name: runs[name].by(sites, bootstrap) for name in names}
        return stacked(tables, "run").rename(columns={"level": "site"})

    def by_subgroup(self, columns: Any = None, bootstrap: int = 1000) -> pd.DataFrame:
        """Return each model's scores at each ``level`` of these other columns of the data.

        By default they are the study's ``subgroups``. A measurement is cut at its quartiles.
        """
        chosen = chosen_columns(self.data, self.subgroups if columns is None else columns)
        tables = {
            n: self.results.by(subgroups_of(column), bootstrap) for n, column in chosen.items()
        }
        return stacked(tables, "column")

    def cohort(self) -> pd.DataFrame:
        """Return the counts and characteristics of all the rows and of each class, as text."""
        return cohort_table(self.data, self.results.splits, [*self.covariates, *self.subgroups])


def stacked(tables: dict[Any, pd.DataFrame], key: str) -> pd.DataFrame:
    """Join tables, with a first column that names where each row came from."""
    if not tables:
        return pd.DataFrame(columns=[key])
    return pd.concat(tables, names=[key]).reset_index(key).reset_index(drop=True)
