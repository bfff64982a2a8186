"""The families of components, by the names that users give."""

from typing import NamedTuple

from ssdmm.models.families.base import Family
from ssdmm.models.families.correlated import Correlated
from ssdmm.models.families.dirichlet import Dirichlet, HeavyTailed, ScaledDirichlet, ShiftedScaled
from ssdmm.models.families.gamma import Gamma
from ssdmm.models.families.gaussian import Gaussian, LogisticNormal
from ssdmm.models.families.low_rank import LowRank

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (ShiftedScaled, ScaledDirichlet, Dirichlet, Gamma, Gaussian, LogisticNormal)
}
CORRELATIONS, TAILS = ("none", "shared", "full"), ("light", "heavy")
# A whole covariance of more parts has over 2,000 entries, so it gives way to a few factors.
MOST_UNFACTORED = 64


class Structure(NamedTuple):
    """A family, and for ``ssd`` what it adds to the paper's model."""

    family: str
    correlation: str = "none"
    tails: str = "light"

    def build(self, columns: int, components: int) -> Family:
        """So many components of this kind."""
        heavy = self.tails == "heavy"
        if self.correlation != "none":
            form = LowRank if columns > MOST_UNFACTORED else Correlated
            return form(columns, components, self.correlation == "shared", heavy)
        kind: type[Family] = HeavyTailed if heavy else FAMILIES[self.family]
        return kind(columns, components)
