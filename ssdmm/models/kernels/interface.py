"""What a family's kernel provides: the arithmetic of one component.

A kernel is a module that defines the functions below. ``theta`` is a component's coordinates, and
``phi`` its parameters on their link scales. A function adds to any ``slopes`` or ``sums``.
"""

from typing import NamedTuple

from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.linking import Interface
from ssdmm.models.kernels.memory import Cube, IntegerMatrix, Integers, Matrix, Vector
from ssdmm.models.kernels.rows import Rows

# A log density is a difference of large terms. Past this size it is mostly rounding error, which
# an optimiser would climb, so ``beyond_laws`` rules such parameters out.
LARGEST_TERM = 1e14

KERNEL = Interface()


class Spec(NamedTuple):
    """A family's components, as their kernel reads them."""

    routines: Integers
    places: IntegerMatrix  # (component, coordinate); into the position
    law: IntegerMatrix  # (component, entry of phi)
    hyper: Cube  # (component, entry of phi, argument of its law)
    floor: Vector  # (column,); a penalty on precision, which only optimisers turn on
    options: Integers  # as the family defines them
    constants: Matrix  # the same


@KERNEL.declare
def unfold(spec: Spec, theta: Vector, phi: Vector) -> None:
    """Fill ``phi``."""


@KERNEL.declare
def pull(spec: Spec, phi: Vector, slopes: Vector, out: Vector) -> None:
    """Fill ``out`` with the slopes by ``theta``, given those by ``phi``."""


@KERNEL.declare
def beyond_laws(spec: Spec, phi: Matrix, strength: float, slopes: Matrix) -> float:
    """For all components: the log Jacobian of ``unfold``, any joint prior, and the penalty."""
    raise NotImplementedError


@KERNEL.declare
def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """The shape of a ``table`` and of its ``sums``, then the rows of a block's ``scratch``."""
    raise NotImplementedError


@KERNEL.declare
def prepare(spec: Spec, rows: Rows, phi: Vector, table: Matrix) -> None:
    """Fill a table of zeros with whatever the rows' densities need."""


@KERNEL.declare
def forward(
    spec: Spec, table: Matrix, rows: Rows, block: int, values: Matrix, out: Vector, scratch: Matrix
) -> None:
    """Fill ``out`` with the log densities of a block, whose ``values`` are less their offsets."""


@KERNEL.declare
def backward(
    spec: Spec,
    table: Matrix,
    rows: Rows,
    block: int,
    values: Matrix,
    share: Vector,
    scratch: Matrix,
    sums: Matrix,
    by_value: Matrix,
) -> None:
    """After ``forward``, add up the block, each row by its ``share``.

    ``by_value`` takes the slopes by each of ``values``, unless it has no rows.
    """


@KERNEL.declare
def gradient(spec: Spec, rows: Rows, table: Matrix, sums: Matrix, slopes: Vector) -> None:
    """Turn the sums over all blocks into slopes by ``phi``."""


_ROUTINES = len(KERNEL)


@inner
def wrapped(spec: Spec) -> Spec:
    """The spec for the kernel that this one wraps, whose routines follow its own."""
    routines = spec.routines[_ROUTINES:]
    return Spec(
        routines, spec.places, spec.law, spec.hyper, spec.floor, spec.options, spec.constants
    )
