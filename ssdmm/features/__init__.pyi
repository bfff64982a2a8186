from .cooccurrence import cooccurrence_features as cooccurrence_features
from .extraction import Extraction as Extraction
from .extraction import TextureFeatures as TextureFeatures
from .lungs import MaskWarning as MaskWarning
from .lungs import segment_lungs as segment_lungs
from .masks import read_mask as read_mask
from .readers import read_image as read_image
from .texture import glcm_features as glcm_features
