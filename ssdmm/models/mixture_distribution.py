"""The mixture of shifted-scaled Dirichlet distributions, for PyMC models."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.multivariate import SimplexContinuous
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from ssdmm.errors import InputError
from ssdmm.models.distribution import ShiftedScaledDirichletRV, closed_logs, log_ratio_density
from ssdmm.models.fused_op import MixtureDensity


class SSDMixtureRV(SymbolicRandomVariable):
    """Draws a row from every component, and keeps one by the weights."""

    name = "ssd_mixture"
    extended_signature = "[rng],[size],(k),(k,d),(k,d),(k)->[rng],(d)"
    _print_name = ("SSDMixture", "\\operatorname{SSDMixture}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> Any:
        weights, alpha, lam, a = tensors = [pt.as_tensor(value) for value in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*tensors, ndims_params=cls.ndims_params)
        after, k = pt.random.categorical(weights, size=size, rng=rng, return_next_rng=True)
        every = (*size, weights.shape[-1])
        last, rows = ShiftedScaledDirichletRV.rv_op(
            alpha, lam, a, size=every, rng=after
        ).owner.outputs
        chosen = (rows * pt.eq(k[..., None], pt.arange(every[-1]))[..., None]).sum(-2)
        inputs = [rng, size, *tensors]
        return cls(inputs=inputs, outputs=[last, chosen])(*inputs)


class SSDMixture(SimplexContinuous):
    """A mixture of ``ShiftedScaledDirichlet`` distributions, with a fused density and gradient.

    It equals ``pm.Mixture(name, weights, ShiftedScaledDirichlet.dist(alpha, lam, a))``. Any
    parameter may have a leading axis of rows. The fused kernel takes weights and ``lam`` by row;
    ``alpha`` or ``a`` by row run at the speed of ``pm.Mixture``.

    Parameters
    ----------
    weights : tensor_like of float, ``(..., K)``
        The components' probabilities.
    alpha : tensor_like of float, ``(..., K, D)``
        Shapes, above zero.
    lam : tensor_like of float, ``(..., K, D)``, optional
        Locations, above zero; by default equal shares. Only ratios between parts matter, so
        ``lam * pm.math.exp(effect[:, None])`` moves each row by its ``effect``, ``(N, D)``.
    a : tensor_like of float, ``(..., K)``, default 1
        Scales, above zero.
    """

    rv_type = SSDMixtureRV
    rv_op = SSDMixtureRV.rv_op

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        if hasattr(observed, "__array__") and not isinstance(observed, pt.Variable):
            # PyMC would impute a blank as if the other shares did not bind it.
            bad = ~(np.ma.filled(np.ma.asarray(observed, float), np.nan) > 0).all(-1).ravel()
            if bad.any():
                raise InputError(
                    f"SSDMixture needs shares above 0, and row {bad.argmax()} of {name} has a "
                    "zero, a blank or a negative part. ssdmm.Mixture takes zeros and blanks."
                )
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, weights: Any, alpha: Any, lam: Any = None, a: Any = 1.0, **kwargs: Any) -> Any:
        """An unnamed variable."""
        weights, alpha = pt.as_tensor(weights), pt.as_tensor(alpha)
        if weights.ndim == 0 or alpha.ndim == 0:
            raise InputError("weights need a value for each component, and alpha for each part.")
        lam = pt.as_tensor(pt.ones(alpha.shape[-1:]) if lam is None else lam)
        alpha, lam, a = pt.atleast_2d(alpha), pt.atleast_2d(lam), pt.atleast_1d(pt.as_tensor(a))
        components = weights.type.shape[-1]
        for name, tensor, axis in (("alpha", alpha, -2), ("lam", lam, -2), ("a", a, -1)):
            if components and tensor.type.shape[axis] not in (None, 1, components):
                raise InputError(
                    f"{name} has the shape {tensor.type.shape}, but its axis {axis} must hold the "
                    f"{components} components of the weights, or have length 1."
                )
        return super().dist([each.astype("floatX") for each in (weights, alpha, lam, a)], **kwargs)

    def support_point(rv: Any, size: Any, weights: Any, alpha: Any, lam: Any, a: Any) -> Any:
        modes = pt.special.softmax(pt.log(lam) + a[..., None] * pt.log(alpha), axis=-1)
        point = (weights[..., None] * modes).sum(-2)
        return point if rv_size_is_none(size) else pt.full((*size, point.shape[-1]), point)

    def logp(value: Any, weights: Any, alpha: Any, lam: Any, a: Any) -> TensorVariable:
        (logs, inside), (factor, exponents) = closed_logs(value), _factors(lam)
        density = _log_density(logs, pt.log(weights), alpha, [pt.log(factor), *exponents], a)
        return check_parameters(
            pt.where(inside, density - logs.sum(-1), -float("inf")),
            weights >= 0,
            pt.isclose(weights.sum(-1), 1),
            alpha > 0,
            factor > 0,
            a > 0,
            msg="weights >= 0 and sum to 1, alpha > 0, lam > 0, a > 0",
        )


def _factors(lam: Any) -> tuple[Any, list[Any]]:
    """``lam`` as a factor times exponentials, whose product by row then need never be formed."""
    op, inputs = (lam.owner.op, lam.owner.inputs) if lam.owner else (None, [])
    one = pt.ones((1, 1))
    if op == pt.exp or (isinstance(op, pt.special.Softmax) and _over_parts(op.axis, lam.ndim)):
        return one, inputs
    if op == pt.mul and any(found[1] for found in map(_factors, inputs)):
        factors, exponents = zip(*map(_factors, inputs), strict=True)
        return pt.mul(one, *factors), [term for own in exponents for term in own]
    return lam, []


def _over_parts(axis: Any, ndim: int) -> bool:
    return axis is not None and set(np.mod(axis, ndim).ravel()) == {ndim - 1}


def _by_row(tensor: Any, core: int) -> bool:
    return not all(tensor.type.broadcastable[:-core])


def _log_density(logs: Any, log_weights: Any, alpha: Any, log_lam: list[Any], a: Any) -> Any:
    """The log density of the rows' log-ratios; ``log_lam`` is the sum of its terms."""
    shifted = sum((-term for term in log_lam if _by_row(term, 2)), logs[..., None, :])
    common = sum((term for term in log_lam if not _by_row(term, 2)), pt.zeros((1, 1)))
    rows = max(shifted.ndim - 2, log_weights.ndim - 1, alpha.ndim - 2, common.ndim - 2, a.ndim - 1)
    table = rows == shifted.ndim - 2 == 1 and (_by_row(shifted, 2) or not _by_row(log_weights, 1))
    if not table or _by_row(alpha, 2) or _by_row(a, 1):
        # The kernel takes one table of rows, and gains nothing once each row has its own Gammas.
        return pt.logsumexp(log_weights + log_ratio_density(shifted - common, alpha, a), axis=-1)
    shape = log_weights.shape[-1], logs.shape[-1]
    pieces = (pt.log(alpha), shape), (common, shape), (pt.log(a)[..., None], (shape[0], 1))
    phi = [pt.broadcast_to(pt.atleast_Nd(piece, n=3)[0], own) for piece, own in pieces]
    return MixtureDensity()(shifted, pt.atleast_2d(log_weights), pt.concatenate(phi, axis=1))
