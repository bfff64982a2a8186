from .fitting import Variant as Variant
from .harness import cross_validate as cross_validate
from .metrics import positive_class as positive_class
from .results import Results as Results
from .splits import Split as Split
from .splits import given_split as given_split
from .splits import hold_out as hold_out
from .splits import k_fold as k_fold
