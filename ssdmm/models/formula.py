"""From the text of a formula to terms that are plain data. Nothing in the text is run as code."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdmm.errors import InputError, listing

# A number, the name of a column, or the name of a function followed by its arguments.
type Expression = float | str | tuple

FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sin", "cos")},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "pos": np.positive,
    "I": np.positive,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
# Functions that learn from the training rows: what each makes, and its options with defaults.
_LEARNED: dict[str, tuple[str, dict[str, int]]] = {
    "C": ("levels", {}),
    "bs": ("spline", {"df": 4, "degree": 3}),
    "spline": ("spline", {"df": 4, "degree": 3}),
    "poly": ("powers", {"degree": 2}),
    "scale": ("powers", {"degree": 1}),
    "center": ("any", {}),
}
_MOST_COLUMNS = 50


@dataclass(frozen=True)
class Factor:
    """One covariate of a term. ``kind`` is "any" where the column's type decides."""

    name: str
    expression: Expression
    kind: str = "any"
    df: int = 0
    degree: int = 0


type Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Formula:
    """Terms shared by all components, terms by component, and groupings with intercepts."""

    shared: tuple[Term, ...]
    by_component: tuple[Term, ...]
    groupings: tuple[Term, ...]

    @property
    def columns(self) -> list[str]:
        """The covariates that it names."""
        terms = (*self.shared, *self.by_component, *self.groupings)
        names = (
            name for term in terms for factor in term for name in columns_in(factor.expression)
        )
        return list(dict.fromkeys(names))

    @property
    def categories(self) -> list[str]:
        """The covariates that it takes only as names, even where they look like numbers."""
        factors = [factor for term in (*self.shared, *self.by_component) for factor in term]
        amounts = {
            name
            for factor in (*factors, *(factor for term in self.groupings for factor in term))
            if isinstance(factor.expression, tuple)
            or (factor in factors and factor.kind != "levels")
            for name in columns_in(factor.expression)
        }
        return [name for name in self.columns if name not in amounts]


def parse(text: Any, argument: str) -> Formula:
    """Read the right-hand side of a formula in the notation of R's lme4, as ``formulae`` does."""
    example = f"such as {argument}='depth + soil + (1 | site)'"
    if not isinstance(text, str):
        raise InputError(f"{argument} must be a formula, {example}, not {text!r}.")
    try:
        described = _described(text.strip().removeprefix("~"))
    except Exception as error:  # Its scanner, parser and resolver each raise their own kinds.
        raise InputError(
            f"Cannot read {argument}={text!r} ({error}). Write a formula {example}. Put a name "
            "with spaces in backticks, and write spline(x) for bs(x) in an interaction."
        ) from None
    if described.response is not None:
        raise InputError(f"{argument} takes no response: leave out '~' and what precedes it.")
    shared = [_term(term) for term in described.common_terms]
    by_component, groupings = [], []
    for term in described.group_terms:
        slope = _term(term.expr)
        if term.factor.name == "component" and argument == "location":
            by_component.append(slope)
        elif slope or term.factor.name == "component":
            raise InputError(
                f"{argument} cannot hold ({term.name}). Groups have intercepts, as in (1 | site), "
                "and the location's slopes can differ by component, as in (depth | component)."
            )
        else:
            groupings.append(_term(term.factor))
    return Formula(*(tuple(filter(None, terms)) for terms in (shared, by_component, groupings)))


def _described(text: str) -> Any:
    """The terms, refusing what ``formulae`` would pass over in silence."""
    from formulae import model_description
    from formulae.parser import Parser
    from formulae.scanner import Scanner

    parser = Parser(Scanner(text).scan())
    pending = [parser.parse()]
    if not parser.at_end():
        raise ValueError(f"'{parser.peek().lexeme}' is out of place")
    while pending:  # Through the operators on terms, and not into calls, where they are arithmetic.
        node = pending.pop()
        if getattr(node, "level", None) is not None:
            raise ValueError("a term cannot pick one level")
        if hasattr(node, "left") and node.operator.lexeme == "**" and not _is_bracketed(node.left):
            raise ValueError("write a power as I(x**2) or poly(x, 2)")
        pending += [getattr(node, n) for n in ("left", "right", "expression") if hasattr(node, n)]
    return model_description(text)


def _is_bracketed(node: Any) -> bool:
    return hasattr(node, "expression")


def _term(term: Any) -> Term:
    return tuple(map(_factor, getattr(term, "components", ())))  # An intercept has none.


def _factor(piece: Any) -> Factor:
    if not hasattr(piece, "call"):
        if not isinstance(piece.name, str):
            raise InputError(
                f"The number {piece.name} is no term. Put arithmetic in I(), and a column's name "
                "in backticks."
            )
        return Factor(piece.name, piece.name)
    call = piece.call
    if call.callee not in _LEARNED or not call.args:
        return Factor(piece.name, _expression(call))
    kind, options = _LEARNED[call.callee]
    given = dict(zip(options, call.args[1:], strict=False)) | call.kwargs
    chosen: dict[str, Any] = options | {
        name: getattr(node, "value", None) for name, node in given.items()
    }
    proper = all(isinstance(n, int) and 1 <= n <= _MOST_COLUMNS for n in chosen.values())
    if not proper or len(chosen) > len(options) or len(call.args) > 1 + len(options):
        takes = f" and {' and '.join(options)}, from 1 to {_MOST_COLUMNS}" if options else ""
        raise InputError(f"In {piece.name}, {call.callee} takes one covariate{takes}.")
    return Factor(piece.name, _expression(call.args[0]), kind, **chosen)


def _expression(node: Any) -> Expression:
    if hasattr(node, "name"):
        return str(node.name)
    if isinstance(getattr(node, "value", None), int | float):
        return float(node.value)
    name = node.op.__name__ if hasattr(node, "op") else getattr(node, "callee", "")
    name = name.removeprefix("np.")
    if name not in FUNCTIONS or len(node.args) != FUNCTIONS[name].nin or getattr(node, "kwargs", 0):
        raise InputError(
            f"A formula cannot hold {node}. It takes arithmetic, and the functions "
            f"{listing([*list(FUNCTIONS)[:9], 'I', *_LEARNED], 20)}. Compute anything else as a "
            "column of the covariates."
        )
    return name, *map(_expression, node.args)


def columns_in(expression: Expression) -> list[str]:
    """The covariates that an expression names."""
    if isinstance(expression, tuple):
        return [name for argument in expression[1:] for name in columns_in(argument)]
    return [expression] if isinstance(expression, str) else []
