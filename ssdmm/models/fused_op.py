"""The fused mixture as a PyTensor operation, for Numba's backend and for the others."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from ssdmm.models.kernels import pointwise
from ssdmm.models.kernels.pointwise import by_row, link

# PyTensor's cache does not see an edit of the code that an operation calls.
_VERSION = zlib.crc32(Path(pointwise.__file__).read_bytes() + Path(__file__).read_bytes())


def _doubles(inputs: tuple[Any, ...]) -> list[Any]:
    return [pt.as_tensor(each).astype("float64") for each in inputs]


class MixtureDensity(Op):
    """The rows' log densities, from the first three arguments of ``pointwise.by_row``."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        tensors = _doubles(inputs)
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=tensors[0].type.shape[:1])])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [arguments[-1][0][:1]]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        link()
        output_storage[0][0] = by_row(*inputs, np.zeros(0), False)[0]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return MixtureSlopes(moving=True).make_node(*inputs, *cotangents).outputs[1:]


class MixtureSlopes(Op):
    """All that ``pointwise.by_row`` returns."""

    __props__ = ("moving",)

    def __init__(self, moving: bool) -> None:
        self.moving = moving

    def make_node(self, *inputs: Any) -> Apply:
        values, log_weights, phi, _ = tensors = _doubles(inputs)
        by_value = values.type() if self.moving else pt.dtensor3()
        density = pt.tensor(dtype="float64", shape=values.type.shape[:1])
        return Apply(self, tensors, [density, by_value, log_weights.type(), phi.type()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        values, log_weights, phi, _ = arguments[-1]
        return [values[:1], values if self.moving else (0, *values[1:]), log_weights, phi]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        link()
        for cell, array in zip(output_storage, by_row(*inputs, self.moving), strict=True):
            cell[0] = array


@register_specialize
@node_rewriter([MixtureDensity])
def _in_one_pass(fgraph: Any, node: Apply) -> list[Any] | None:
    """Take the densities from the pass that finds their slopes, where there is one."""
    for other, _ in fgraph.clients[node.inputs[2]]:
        same = isinstance(other.op, MixtureSlopes) and other.inputs[:3] == node.inputs
        if same and node.outputs[0] not in ancestors(other.inputs[3:]):
            return other.outputs[:1]
    return None


@register_specialize
@node_rewriter([MixtureSlopes])
def _without_unused_slopes(fgraph: Any, node: Apply) -> dict[Any, Any] | None:
    if not node.op.moving or fgraph.clients[node.outputs[1]]:
        return None
    new = MixtureSlopes(moving=False).make_node(*node.inputs).outputs
    return {old: own for old, own in zip(node.outputs, new, strict=True) if fgraph.clients[old]}


@register_funcify_default_op_cache_key(MixtureDensity)
def _compile_density(op: MixtureDensity, **_: Any) -> tuple[Any, int]:
    link()

    def density(values: Any, log_weights: Any, phi: Any) -> Any:
        return by_row(values, log_weights, phi, np.zeros(0), False)[0]

    return numba_njit(density), _VERSION


@register_funcify_default_op_cache_key(MixtureSlopes)
def _compile_slopes(op: MixtureSlopes, **_: Any) -> tuple[Any, int]:
    link()
    moving = op.moving

    def slopes(values: Any, log_weights: Any, phi: Any, upstream: Any) -> Any:
        return by_row(values, log_weights, phi, upstream, moving)

    return numba_njit(slopes), _VERSION
