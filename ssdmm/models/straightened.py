"""The engine's straightened coordinates, as transforms for users' own PyMC models.

The data fix a component's spread, about ``a**2 / alpha``, and its centre far better than they fix
``alpha``, ``lam`` and ``a`` apart, so those lie along a thin, curved ridge. The coordinates of
``kernels/dirichlet.py`` are the spread and the centre themselves.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pymc.util import check_dist_not_registered

from ssdmm.errors import InputError
from ssdmm.models.kernels.dirichlet import OFFSET


class _ShearedRV(SymbolicRandomVariable):
    """A prior as it is, with a second input that only its transform reads."""

    _print_name = ("Straightened", "\\operatorname{Straightened}")


@_logprob.register(_ShearedRV)
def _log_prior(_op: Any, values: Any, prior: Any, _shift: Any, **_: Any) -> Any:
    return pm.logp(prior, *values)


@_support_point.register(_ShearedRV)
def _start(_op: Any, _rv: Any, prior: Any, _shift: Any) -> Any:
    return support_point(prior)


class _Shear(Transform):
    """PyMC's usual coordinates plus a function of other variables, which adds no Jacobian."""

    name = "straight"

    def __init__(self, usual: Any) -> None:
        self.usual, self.ndim_supp = usual, usual.ndim_supp

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.usual.forward(value) + inputs[-1]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.usual.backward(value - inputs[-1])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.usual.log_jac_det(value - inputs[-1])


def straightened(
    alpha: Any, lam: Any, a: Any = None, *, dims: tuple[str, ...] | None = None
) -> tuple[Any, Any, Any]:
    """Add ``alpha``, ``lam`` and ``a`` to the open PyMC model, in coordinates that suit NUTS.

    The priors, and so the posterior, are those given; only the sampler's coordinates change.
    For a second set, call it inside a named ``pm.Model``.

    Parameters
    ----------
    alpha, lam : unnamed distributions, both of the shape ``(K, D)``
        Priors such as ``pm.Gamma.dist`` on positive numbers and ``pm.Dirichlet.dist`` on shares.
        They may depend on other variables.
    a : unnamed distribution of the shape ``(K,)``, optional
        A prior on positive numbers. Without it the scale is 1.
    dims : tuple of str, optional
        The names of the axes of ``alpha``.
    """
    model, usual = pm.modelcontext(None), pm.distributions.transforms
    _check("alpha", alpha, usual.log, "pm.Gamma.dist(2, 0.1, shape=(K, D))")
    _check("lam", lam, usual.simplex, "pm.Dirichlet.dist(np.ones((K, D)))")
    shapes = [alpha.type.shape, lam.type.shape]
    if a is not None:
        _check("a", a, usual.log, "pm.Gamma.dist(2, 2, shape=K)")
        shapes.append((*a.type.shape, None))
    known = (set(sizes) - {None} for sizes in zip(*shapes, strict=True))
    if len(set(map(len, shapes))) > 1 or any(len(sizes) > 1 for sizes in known):
        raise InputError(
            "Give the priors on alpha and lam the same shape, (K, D), and that on a the shape (K,)."
        )

    def add(name: str, prior: Any, shift: Any, transform: Any) -> Any:
        inputs = [prior.type(), shift.type()]
        signature = "(d),(e)->(d)" if transform is usual.simplex else "(),()->()"
        op = _ShearedRV(inputs, [inputs[0].copy()], extended_signature=signature)
        shear = _Shear(transform)
        return model.register_rv(op(prior, shift), name, dims=dims, default_transform=shear)

    if a is None:
        a, alpha = pt.ones(()), model.register_rv(alpha, "alpha", dims=dims)
    else:
        a = model.register_rv(a, "a", dims=dims and dims[:-1])
        alpha = add("alpha", alpha, -2 * pt.log(a)[..., None], usual.log)
    centre = a[..., None] * pt.log(alpha + OFFSET)
    shift = (centre - centre.mean(-1, keepdims=True))[..., :-1]
    return alpha, add("lam", lam, shift, usual.simplex), a


def _check(name: str, prior: Any, transform: Any, example: str) -> None:
    """Refuse what is no unnamed distribution whose usual transform is this one."""
    node = getattr(prior, "owner", None)
    if node is None or pm.distributions.transforms._default_transform(node.op, prior) != transform:
        where = "shares" if name == "lam" else "all positive numbers"
        raise InputError(f"The prior on {name} must be a distribution on {where}, like {example}.")
    check_dist_not_registered(prior)
