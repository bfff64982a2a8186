"""What one model made of one fold: the record that a worker sends back, and that is kept."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ssdmm.classes import threshold_column
from ssdmm.estimators.predictions import final_model
from ssdmm.estimators.routing import apply
from ssdmm.files import atomic


@dataclass
class FoldFit:
    """What one model predicted for one fold's test rows, or the ``error`` that stopped it."""

    model: str
    repeat: int
    fold: int
    seed: int
    seconds: float = 0.0
    error: str = ""
    predicted: Any = None  # Positions among the sorted classes.
    scores: Any = None  # By row and class.
    probabilities: bool = False
    threshold: float | None = None
    detected: int | None = None  # The position of the class that the threshold calls.
    log_density: Any = None
    convergence: list[dict] = field(default_factory=list)
    history: dict | None = None
    warnings: list[str] = field(default_factory=list)
    environment: str = ""  # The digest of the code that made a record which is to be kept.

    def test(self, model: Any, X: Any, classes: np.ndarray | None, known: dict[str, Any]) -> None:
        """Record what a fitted model says of the test rows, and how its fit went."""
        if classes is None or hasattr(model, "score_samples"):
            self.log_density = np.asarray(apply(model, "score_samples", X, **known), float)
        last = final_model(model)
        if classes is not None:
            self._classify(model, X, pd.Index(classes), known)
            if hasattr(last, "decide") and getattr(last, "threshold", None) is not None:
                self.threshold = float(last.threshold)
                self.detected = threshold_column(classes, last.threshold, last.positive)
        last = final_model(getattr(last, "clusterer_", last))
        self.convergence = _convergence(last)
        if (history := getattr(last, "history_", None)) is not None:
            self.history = pd.DataFrame(history).to_dict("list")

    def _classify(self, model: Any, X: Any, classes: pd.Index, known: dict[str, Any]) -> None:
        if hasattr(model, "for_any_view"):  # One odd film must not cost its whole fold.
            model = model.for_any_view()
        self.predicted = classes.get_indexer(np.ravel(apply(model, "predict", X, **known)))
        if (self.predicted < 0).any():
            raise ValueError("the model predicted a label that is not one of the classes")
        self.probabilities = hasattr(model, "predict_proba")
        if self.probabilities or hasattr(model, "decision_function"):
            method = "predict_proba" if self.probabilities else "decision_function"
            scores = apply(model, method, X, **known)
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            order = pd.Index(getattr(model, "classes_", classes)).get_indexer(classes)
            self.scores = np.asarray(scores, float)[:, order]
        else:
            self.scores = np.eye(len(classes))[self.predicted]
        if not np.isfinite(self.scores).all():
            raise ValueError("the model's scores are not all finite")

    def write(self, path: Path) -> None:
        """Store the record as JSON."""
        with atomic(path) as scratch:
            text = json.dumps(dataclasses.asdict(self), default=lambda value: value.tolist())
            scratch.write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return a stored record, or None where there is no whole one."""
        try:
            fit = cls(**json.loads(path.read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError):
            return None
        for name in ("predicted", "scores", "log_density"):
            if getattr(fit, name) is not None:
                setattr(fit, name, np.array(getattr(fit, name)))
        return fit


def _convergence(model: Any) -> list[dict]:
    """Return the diagnostics of the model's one fit, or of its fit to each class."""
    diagnostics = getattr(model, "diagnostics_", None)
    by_class = diagnostics if isinstance(diagnostics, dict) else {"all": diagnostics}
    if not (
        hasattr(model, "n_components_") and all(map(dataclasses.is_dataclass, by_class.values()))
    ):
        return []
    counts = np.resize(model.n_components_, len(by_class))
    return [
        {"class": str(name), "components": int(count), **vars(verdict)}
        for (name, verdict), count in zip(by_class.items(), counts, strict=True)
    ]
