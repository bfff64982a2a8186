"""The families of components, by the names that users give."""

from ssdmm.models.families.base import Family
from ssdmm.models.families.dirichlet import Dirichlet, ScaledDirichlet, ShiftedScaled
from ssdmm.models.families.gamma import Gamma
from ssdmm.models.families.gaussian import Gaussian, LogisticNormal

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (ShiftedScaled, ScaledDirichlet, Dirichlet, Gamma, Gaussian, LogisticNormal)
}
