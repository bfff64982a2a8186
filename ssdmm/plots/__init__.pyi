from .masks import mask_overlay as mask_overlay
from .masks import plot_masks as plot_masks
