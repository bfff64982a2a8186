"""The shifted-scaled Dirichlet distribution, for PyMC models."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.multivariate import SimplexContinuous
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

# Shares rounded to two decimals can miss one by this much for each part; they are closed again.
ROUNDING = 0.005


def log_ratio_density(shifted: Any, alpha: Any, a: Any, present: Any = 1) -> TensorVariable:
    """The log density of the ``present`` parts' log-ratios, from ``log(value) - log(lam)``."""
    t = shifted / a[..., None]
    total = (pt.where(present, alpha, 0.0) * pt.ones_like(t)).sum(-1)
    own = alpha * t - pt.gammaln(alpha) - pt.log(a)[..., None]
    norm = pt.logsumexp(pt.where(present, t, -1e30), axis=-1)
    return pt.gammaln(total) + pt.log(a) + pt.where(present, own, 0.0).sum(-1) - total * norm


def closed_logs(value: Any) -> tuple[TensorVariable, TensorVariable]:
    """The logarithms of shares closed again, and whether they were shares but for rounding."""
    total = value.sum(-1)
    inside = pt.all(value > 0, axis=-1) & (pt.abs(total - 1) <= ROUNDING * value.shape[-1])
    return pt.log(pt.where(inside[..., None], value / total[..., None], 1.0)), inside


class ShiftedScaledDirichletRV(SymbolicRandomVariable):
    """Draws ``lam * G**a``, closed, for independent Gamma variables ``G``."""

    name = "shifted_scaled_dirichlet"
    extended_signature = "[rng],[size],(d),(d),()->[rng],(d)"
    _print_name = ("ShiftedScaledDirichlet", "\\operatorname{ShiftedScaledDirichlet}")

    @classmethod
    def rv_op(cls, alpha: Any, lam: Any, a: Any, *, size: Any = None, rng: Any = None) -> Any:
        alpha, lam, a = (pt.as_tensor(value) for value in (alpha, lam, a))
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(alpha, lam, a, ndims_params=cls.ndims_params)
        shape = (*size, lam.shape[-1])
        # Gamma(alpha) is Gamma(alpha + 1) * U**(1 / alpha), whose logarithm cannot underflow.
        after, boosted = pt.random.gamma(
            alpha + 1, scale=1.0, size=shape, rng=rng, return_next_rng=True
        )
        last, fall = pt.random.exponential(size=shape, rng=after, return_next_rng=True)
        logs = pt.log(lam) + a[..., None] * (pt.log(boosted) - fall / alpha)
        inputs = [rng, size, alpha, lam, a]
        return cls(inputs=inputs, outputs=[last, pt.special.softmax(logs, axis=-1)])(*inputs)


class ShiftedScaledDirichlet(SimplexContinuous):
    r"""The shifted-scaled Dirichlet distribution on the simplex of :math:`D` parts.

    .. math::

        f(y) = \frac{\Gamma(A)}{a^{D-1} \prod_d \Gamma(\alpha_d)\, y_d}
               \frac{\prod_d (y_d / \lambda_d)^{\alpha_d / a}}
                    {\left(\sum_d (y_d / \lambda_d)^{1/a}\right)^A},
        \qquad A = \sum_d \alpha_d

    ================================  ==========================================================
    Support                           :math:`y_d > 0`, :math:`\sum_d y_d = 1`
    Mean of :math:`\log(y_i/y_j)`     :math:`\log(\lambda_i/\lambda_j) + a(\psi(\alpha_i) -
                                      \psi(\alpha_j))`
    Variance of the same              :math:`a^2 (\psi'(\alpha_i) + \psi'(\alpha_j))`
    ================================  ==========================================================

    Parameters
    ----------
    alpha : tensor_like of float
        Shapes, above zero; parts are on the last axis.
    lam : tensor_like of float, optional
        Location, above zero; only its ratios matter. The default is equal shares.
    a : tensor_like of float, default 1
        Scale, above zero. One gives the scaled Dirichlet, and with equal ``lam`` the Dirichlet.
    """

    rv_type = ShiftedScaledDirichletRV
    rv_op = ShiftedScaledDirichletRV.rv_op

    @classmethod
    def dist(cls, alpha: Any, lam: Any = None, a: Any = 1.0, **kwargs: Any) -> TensorVariable:
        """An unnamed variable, such as a component of ``pm.Mixture``."""
        alpha = pt.as_tensor(alpha)
        if alpha.ndim == 0:
            raise ValueError("alpha needs one value for each part, on its last axis.")
        lam = pt.ones(alpha.shape[-1:]) if lam is None else lam
        parameters = [pt.as_tensor(value).astype("floatX") for value in (alpha, lam, a)]
        return super().dist(parameters, **kwargs)

    def support_point(rv: Any, size: Any, alpha: Any, lam: Any, a: Any) -> TensorVariable:
        point = pt.special.softmax(pt.log(lam) + a[..., None] * pt.log(alpha), axis=-1)
        return point if rv_size_is_none(size) else pt.full((*size, point.shape[-1]), point)

    def logp(value: Any, alpha: Any, lam: Any, a: Any) -> TensorVariable:
        logs, inside = closed_logs(value)
        density = log_ratio_density(logs - pt.log(lam), alpha, a) - logs.sum(-1)
        return check_parameters(
            pt.where(inside, density, -float("inf")),
            alpha > 0,
            lam > 0,
            a > 0,
            msg="alpha > 0, lam > 0, a > 0",
        )
