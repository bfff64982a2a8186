"""From a frame of covariates to the columns and groups of a regression."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from itertools import product
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from ssdmm.errors import InputError, listing
from ssdmm.identifiers import id_key
from ssdmm.models.formula import FUNCTIONS, Expression, Factor, Term, columns_in
from ssdmm.models.sample import Terms

MOST_TERMS, MOST_LEVELS = 500, 20_000
_NUMERAL = re.compile(r"-?[0-9]*\.?[0-9]+")


@dataclass(frozen=True)
class Coding:
    """How one factor becomes columns, as learned from the training rows.

    ``kind`` is "number", "levels" (``levels``, of which the first ``skip`` get no column), "powers"
    (of the value less ``knots[0]``, over ``knots[1]``) or "spline" (B-splines on ``knots``).
    """

    name: str
    expression: Expression
    kind: str
    levels: tuple[str, ...] = ()
    skip: int = 0
    knots: tuple[float, ...] = ()
    degree: int = 0

    @classmethod
    def learn(cls, factor: Factor, frame: pd.DataFrame, contrast: bool) -> Self:
        """Code a factor; levels are a ``contrast`` with the first, or each has a column."""
        name, expression = factor.name, factor.expression
        values = _evaluate(expression, frame)
        if values.nunique() < 2:
            raise InputError(
                f"The covariate {name} has the same value, {values.iloc[0]}, in every row, so its "
                "effect cannot be learned. Take it out of the formula."
            )
        if factor.kind == "levels" or (factor.kind == "any" and not _holds_numbers(values)):
            return cls(name, expression, "levels", in_order(values), contrast)
        numbers = _numbers(values, name)
        if factor.kind == "spline":
            degree = min(factor.degree, factor.df)
            inner = np.unique(np.quantile(numbers, np.linspace(0, 1, factor.df - degree + 2)))
            knots = tuple(np.pad(inner, degree, "edge").tolist())
            return cls(name, expression, "spline", knots=knots, degree=degree)
        if factor.kind == "powers":
            scale = float(numbers.mean()), float(numbers.std())
            return cls(name, expression, "powers", knots=scale, degree=factor.degree)
        return cls(name, expression, "number")

    @property
    def names(self) -> list[str]:
        """The names of its columns."""
        if self.kind == "levels":
            return [f"{self.name}[{level}]" for level in self.levels[self.skip :]]
        count = len(self.knots) - self.degree - 2 if self.kind == "spline" else self.degree
        return [f"{self.name}[{i}]" for i in range(count)] if count > 1 else [self.name]

    def columns(self, frame: pd.DataFrame) -> np.ndarray:
        """Its columns for these rows. Past the training range, a spline stays level."""
        values = _evaluate(self.expression, frame)
        if self.kind == "levels":
            codes = _codes(self.levels, texts := _texts(values))
            if (unknown := codes < 0).any():
                raise InputError(
                    f"The covariate {self.name} is {listing(map(repr, texts[unknown].unique()))} "
                    f"in row {listing(frame.index[unknown])}, but the model knows only "
                    f"{listing(self.levels, 12)}. Correct those rows, or fit it as (1 | "
                    f"{self.name}), which allows new groups."
                )
            return (codes[:, None] == np.arange(self.skip, len(self.levels))).astype(float)
        numbers = _numbers(values, self.name)
        if self.kind == "spline":
            inside = numbers.clip(self.knots[0], self.knots[-1])
            return BSpline.design_matrix(inside, self.knots, self.degree).toarray()[:, 1:]
        if self.kind == "powers":
            return ((numbers[:, None] - self.knots[0]) / self.knots[1]) ** (
                np.arange(self.degree) + 1
            )
        return numbers[:, None]


@dataclass(frozen=True)
class Grouping:
    """Covariates whose values together name a group, and the groups of the training rows."""

    name: str
    expressions: tuple[Expression, ...]
    levels: tuple[str, ...] = ()

    def labels(self, frame: pd.DataFrame) -> pd.Series:
        """Each row's group."""
        texts = (_texts(_evaluate(expression, frame)) for expression in self.expressions)
        return reduce(lambda left, right: left + ":" + right, texts)


@dataclass(frozen=True)
class Design:
    """Products of coded factors, of which the ``kept`` columns are centred; and groupings."""

    terms: tuple[tuple[Coding, ...], ...]
    kept: np.ndarray
    centre: np.ndarray
    groupings: tuple[Grouping, ...]

    @classmethod
    def learn(
        cls, terms: tuple[Term, ...], groupings: tuple[Term, ...], frame: pd.DataFrame
    ) -> Self:
        """The design for these training rows."""
        present = {frozenset(), *map(frozenset, terms)}
        # As in R, a factor is a contrast where the term without it is in the model too.
        coded = tuple(
            tuple(Coding.learn(each, frame, frozenset(term) - {each} in present) for each in term)
            for term in terms
        )
        if (count := sum(np.prod([len(c.names) for c in term]) for term in coded)) > MOST_TERMS:
            widest = max((c for term in coded for c in term), key=lambda c: len(c.names))
            raise InputError(
                f"The formula makes {count:,} columns, and the limit is {MOST_TERMS}. If "
                f"{widest.name} names groups, write (1 | {widest.name})."
            )
        columns = _products(coded, frame)
        kept = np.flatnonzero(np.ptp(columns, axis=0) > 0)  # Not a combination that never occurs.
        groups = tuple(
            Grouping(":".join(each.name for each in term), tuple(each.expression for each in term))
            for term in groupings
        )
        design = cls(coded, kept, columns[:, kept].mean(0), groups).regrouped(frame)
        for grouping in design.groupings:
            if not 2 <= len(grouping.levels) <= MOST_LEVELS:
                raise InputError(
                    f"(1 | {grouping.name}) has {len(grouping.levels):,} group(s), and needs 2 to "
                    f"{MOST_LEVELS:,}. Take it out of the formula."
                )
        return design

    def regrouped(self, frame: pd.DataFrame) -> Self:
        """The same design, with the groups of these rows."""
        found = (replace(g, levels=tuple(g.labels(frame).unique())) for g in self.groupings)
        return replace(self, groupings=tuple(found))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its columns."""
        every = [
            ":".join(names) for term in self.terms for names in product(*(c.names for c in term))
        ]
        return tuple(every[at] for at in self.kept)

    def __call__(self, frame: pd.DataFrame) -> Terms:
        """The rows' columns and groups; a group that training did not have is -1."""
        levels, first = np.empty((len(frame), len(self.groupings)), np.int64), 0
        for g, grouping in enumerate(self.groupings):
            codes = _codes(grouping.levels, grouping.labels(frame))
            levels[:, g], first = (
                np.where(codes < 0, -1, first + codes),
                first + len(grouping.levels),
            )
        return Terms(_products(self.terms, frame)[:, self.kept] - self.centre, levels)

    def average(self, rows: int) -> Terms:
        """Rows at the mean of every column, in groups that training did not have."""
        return Terms(np.zeros((rows, len(self.kept))), np.full((rows, len(self.groupings)), -1))


class Covariate(NamedTuple):
    """A column that designs need: a "number", or a "category" or "group" with its known levels."""

    kind: str
    levels: tuple[str, ...] = ()

    def read(self, name: str, frame: pd.DataFrame) -> pd.Series:
        """The column of this name, as numbers or as text that spells known levels as they are."""
        values = _column(name, frame)
        if self.kind == "number":
            return pd.Series(_numbers(values, name), frame.index)
        codes = _codes(self.levels, texts := _texts(values))
        return texts.where(codes < 0, np.array([*self.levels, ""], object)[codes])


def covariates_of(designs: Iterable[Design]) -> dict[str, Covariate]:
    """What the designs need. A column with several uses is of the kind that allows the least."""
    uses = []
    for design in designs:
        for coding in (coding for term in design.terms for coding in term):
            named = coding.kind == "levels" and isinstance(coding.expression, str)
            use = Covariate("category", coding.levels) if named else Covariate("number")
            uses += [(name, use) for name in columns_in(coding.expression)]
        for grouping in design.groupings:
            levels = grouping.levels if len(grouping.expressions) == 1 else ()
            for each in grouping.expressions:
                use = Covariate("group", levels) if isinstance(each, str) else Covariate("number")
                uses += [(name, use) for name in columns_in(each)]
    strictness = ("group", "number", "category").index
    return dict(sorted(uses, key=lambda pair: (strictness(pair[1].kind), len(pair[1].levels))))


def in_order(values: pd.Series) -> tuple[str, ...]:
    """The distinct values as levels: in a categorical's own order, or numbers and then words."""
    distinct = values.drop_duplicates()
    if isinstance(values.dtype, pd.CategoricalDtype):
        ordered = _texts(distinct.sort_values())
    else:
        ordered = _texts(distinct).sort_values().sort_values(key=_as_numbers, kind="stable")
    return tuple(dict.fromkeys(ordered))


def _products(terms: tuple[tuple[Coding, ...], ...], frame: pd.DataFrame) -> np.ndarray:
    def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left[:, :, None] * right[:, None]).reshape(len(frame), -1)

    blocks = [reduce(times, (coding.columns(frame) for coding in term)) for term in terms]
    return np.hstack([np.zeros((len(frame), 0)), *blocks])


def _evaluate(expression: Expression, frame: pd.DataFrame) -> Any:
    if isinstance(expression, str):
        return _column(expression, frame)
    if not isinstance(expression, tuple):
        return pd.Series(float(expression), frame.index)
    arguments = [
        _numbers(_evaluate(each, frame), each if isinstance(each, str) else _about(each))
        for each in expression[1:]
    ]
    with np.errstate(all="ignore"):
        return pd.Series(FUNCTIONS[expression[0]](*arguments).astype(float), frame.index)


def _about(expression: Expression) -> str:
    return f"computed from {listing(columns_in(expression))}"


def _column(name: str, frame: pd.DataFrame) -> pd.Series:
    same = [at for at, column in enumerate(frame.columns) if str(column) == name]
    alike = [at for at, column in enumerate(frame.columns) if str(column).lower() == name.lower()]
    if len(found := same or alike) != 1:
        has = f"The covariates are {listing(frame.columns, 20)}." if frame.shape[1] else ""
        raise InputError(
            f"The formula needs {'one' if found else 'a'} covariate named {name}. "
            + (has or "Pass covariates=, a DataFrame with a row for each row of X.")
        )
    values = frame.iloc[:, found[0]]
    if (blank := (values.isna() | (values.astype(object) == "")).to_numpy()).any():
        raise InputError(
            f"The covariate {name} is missing in row {listing(frame.index[blank])}. Fill it in, or "
            "drop those rows."
        )
    return values


def _holds_numbers(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(values):
        return False
    distinct = values.drop_duplicates()
    numeric = _as_numbers(distinct).notna()
    # A few stray words among many numbers are mistakes, which ``_numbers`` then names.
    return bool(numeric.all() or (numeric.sum() > 10 and numeric.mean() > 0.5))


def _numbers(values: pd.Series, name: str) -> np.ndarray:
    if values.dtype.kind in "mM":
        raise InputError(f"The covariate {name} holds times. Turn it into a number, such as days.")
    numbers = _as_numbers(values).to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers)).any():
        words = f", or fit C({name}) if it holds categories" * (values.dtype.kind != "f")
        raise InputError(
            f"The covariate {name} is not a finite number in row {listing(values.index[bad])} "
            f"({listing(values[bad].unique(), 3)}). Correct those rows{words}."
        )
    return numbers


def _as_numbers(values: pd.Series) -> pd.Series:
    return pd.to_numeric(values, errors="coerce")


def _codes(levels: tuple[str, ...], texts: pd.Series) -> np.ndarray:
    """Each text's place among the levels, or -1. Another file may spell 07 as 7, or P1 as p1."""

    def key(text: str) -> Any:
        return Decimal(text) if _NUMERAL.fullmatch(text) else id_key(text)

    codes = pd.Index(levels).get_indexer(texts)
    if (unknown := codes < 0).any():
        keys = Counter(spelled := list(map(key, levels)))
        places = {each: at for at, each in enumerate(spelled) if keys[each] == 1}
        found = {text: places.get(key(text), -1) for text in texts[unknown].unique()}
        codes[unknown] = texts[unknown].map(found)
    return codes


def _texts(values: pd.Series) -> pd.Series:
    """Values as the names of levels, so that 7, 7.0 and "7" are one."""

    def text(value: Any) -> str:
        whole = (
            isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
        )
        return str(int(value)) if whole else str(value).strip()

    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([text(value) for value in distinct], object)[codes], values.index)
