"""What a file may hold: its kinds of record, their fields, and where each goes today.

The names on the left are the format, and never change without a migration. Those on the right
follow the code. Only the classes named here are ever built from a file.
"""

from typing import NamedTuple

FORMAT_VERSION = 2


class Record(NamedTuple):
    """One kind of record.

    Attributes:
        place: The class, as ``module:name`` under ``ssdmm``.
        fields: Attributes by their names in the file. A plain value gives them to its constructor.
        estimator: Whether it is built from its ``arguments`` instead, and then given its fields.
        optional: Fields that it may lack.
        data: Fields that hold training rows, which are written only on request.
        derived: Fields that it works out from those rows, and may lack where it has them.
    """

    place: str
    fields: dict[str, str]
    estimator: bool = False
    optional: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()


def _value(place: str, same: str = "", **renamed: str) -> Record:
    return Record(place, {name: name for name in same.split()} | renamed)


def _estimator(
    place: str,
    same: str = "",
    optional: str = "",
    data: str = "",
    derived: str = "",
    **renamed: str,
) -> Record:
    kinds = [tuple(names.split()) for names in (optional, data, derived)]
    fields = {name: f"{name}_" for name in " ".join([same, optional, data, derived]).split()}
    return Record(place, fields | renamed, True, *kinds)


# A DataFrame gives the names; ``units`` are those of the columns in the file that a command read.
_COLUMNS = "feature_names_in units"

RECORDS = {
    "Mixture": _estimator(
        "estimators.mixture:Mixture",
        "n_features_in columns counting density diagnostics converged",
        optional=_COLUMNS,
        data="training",
        derived="census checks novelty occupancy",
        sample_stats="stats_",
        modes="search_",
        selection="criteria_",
        structures="structure_scores_",
    ),
    "MixtureClassifier": _estimator(
        "estimators.classifier:MixtureClassifier",
        "n_features_in classes class_counts counting calibration converged",
        optional=_COLUMNS,
        mixtures="fits_",
    ),
    "PooledNormalClassifier": _estimator(
        "estimators.pooled_normal:PooledNormalClassifier",
        "n_features_in classes class_counts scaling coding discriminant class_means strength "
        "curvature reference",
        _COLUMNS,
    ),
    "SimplexMap": _estimator("estimators.simplex:SimplexMap", "n_features_in embedding", _COLUMNS),
    "Reduction": _estimator(
        "estimators.reduction:Reduction",
        "n_features_in names axes",
        f"{_COLUMNS} mean scale landmarks machine",
    ),
    "ImageClassifier": _estimator(
        "estimators.images:ImageClassifier",
        "features reduction classifier classes settings own_masks",
        "home adaptation",
    ),
    "SGSClassifier": _estimator(
        "estimators.sgs:SGSClassifier",
        "network classes machine",
        "history held_out home adaptation",
    ),
    "TextureFeatures": _estimator("features.extraction:TextureFeatures"),
    "DeepFeatures": _estimator(
        "features.networks.deep:DeepFeatures",
        "network",
        "history held_out components texture_components",
    ),
    # The parts of a mixture.
    "Density": _value("estimators.density:Density", "structure reading posterior"),
    "Structure": _value("models.families:Structure", "family correlation tails"),
    "Reading": _value("estimators.density:Reading", "embedding designs"),
    "Posterior": _value("inference.posterior:Posterior", "model draws rows"),
    "Model": _value("models.model:Model", "family presence regressions priors variance classes"),
    "ssd": _value("models.families.dirichlet:ShiftedScaled", "columns components"),
    "ssd-heavy": _value("models.families.dirichlet:HeavyTailed", "columns components"),
    "ssd-correlated": _value(
        "models.families.correlated:Correlated", "columns components common heavy"
    ),
    "ssd-low-rank": _value(
        "models.families.low_rank:LowRank", "columns components common heavy anchors"
    ),
    "scaled-dirichlet": _value("models.families.dirichlet:ScaledDirichlet", "columns components"),
    "dirichlet": _value("models.families.dirichlet:Dirichlet", "columns components"),
    "scaled-dirichlet-counts": _value(
        "models.families.counted:ScaledCounts", "columns components pilot"
    ),
    "dirichlet-counts": _value(
        "models.families.counted:DirichletCounts", "columns components pilot"
    ),
    "CountPilot": _value(
        "models.count_pilot:CountPilot", "shares precision between tightest totals rows"
    ),
    "gamma": _value("models.families.gamma:Gamma", "columns components"),
    "gaussian": _value("models.families.gaussian:Gaussian", "columns components"),
    "logistic-normal": _value("models.families.gaussian:LogisticNormal", "columns components"),
    "Presence": _value("models.presence:Presence", "components parts"),
    "Regression": _value(
        "models.regression:Regression",
        "name components outputs zero_sum terms groupings level_rows noise",
    ),
    "Design": _value("models.design:Design", "terms kept centre groupings"),
    "Coding": _value("models.design:Coding", "name expression kind levels skip knots degree"),
    "Grouping": _value("models.design:Grouping", "name expressions levels"),
    "Priors": _value(
        "models.priors:Priors",
        "alpha a lam weights presence rate mean precision centre covariance loading spread dof "
        "location location_by_component membership location_sd membership_sd",
    ),
    "Embedding": _value("models.embedding:Embedding", "steps"),
    "Closure": _value("models.maps:Closure"),
    "Counts": _value("models.maps:Counts", "added"),
    "MinMax": _value("models.maps:MinMax", "low high margin"),
    "LogRatios": _value("models.maps:LogRatios"),
    "Softmax": _value("models.maps:Softmax"),
    "Whiten": _value("models.maps:Whiten", "mean matrix"),
    "Softplus": _value("models.maps:Softplus", "shift"),
    "Ratios": _value("models.maps:Ratios", "reference"),
    "SoftShares": _value("models.maps:SoftShares", "reference knee"),
    # What is known about a fit.
    "Diagnostics": _value(
        "inference.diagnostics:Diagnostics", "converged message rhat ess divergences pareto_k"
    ),
    "Census": _value(
        "estimators.census:Census",
        "rows zeros missing usual spread present measured censored detected",
    ),
    "Counting": _value("estimators.counting:Counting", "counts reason"),
    "Check": _value("estimators.predictive:Check", "observed expected sd"),
    "Novelty": _value("estimators.held_out:Novelty", "folds scores"),
    "Calibration": _value("estimators.calibration:Calibration", "slope knee shift"),
    "Rows": _value(
        "estimators.table:Table", "values rows columns covariates weight units known limits"
    ),
    # The parts of image models.
    "KernelMachine": _value(
        "estimators.sgs_svm:KernelMachine",
        "kernel sigma centre span vectors coefficients intercepts slope offsets separation",
    ),
    "Curvature": _value("estimators.curvature:Curvature", "centres whitening"),
    "Discriminant": _value("estimators.discriminant:Discriminant", "weights intercepts"),
    "CovariateCoding": _value(
        "estimators.row_covariates:CovariateCoding", "names levels mean scale"
    ),
    "Scaling": _value("estimators.reference:Scaling", "mean scale"),
    "Reference": _value(
        "estimators.reference:Reference",
        "scaling axes means classes patients distances variance dimensions clustering",
    ),
    "Separation": _value("estimators.site_effect:Separation", "centre whitening means"),
    "SiteEffect": _value("estimators.site_effect:SiteEffect", "slopes intercepts shares errors"),
    "Home": _value("estimators.sites:Home", "reference separation shares kind"),
    "Adaptation": _value(
        "estimators.sites:Adaptation", "reference effect prior shift weights centre"
    ),
    "Components": _value("features.networks.deep:Components", "centre projection"),
    "Network": _value("features.networks.network:Network", "architecture weights side width"),
    "Augmentation": _value(
        "features.networks.augmentation:Augmentation",
        "position brightness noise rotation scale sharpness mirror",
    ),
}
