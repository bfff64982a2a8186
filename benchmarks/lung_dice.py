"""Overlap with published lung masks, on the films that the lung model was not fitted to."""

import numpy as np

from benchmarks.lung_data import masked_films
from ssdmm.features import read_image, read_mask
from ssdmm.features.lungs import find_lungs
from ssdmm.features.masks import dice

if __name__ == "__main__":
    for name in ("montgomery", "lung-masks"):
        films = masked_films(name).query("held_out")
        images = [read_image(file) for file in films["file"]]
        for method in ("learned", "threshold"):
            scores = [
                dice(find_lungs(image, method).mask, read_mask(mask, image.shape))
                for image, mask in zip(images, films["mask"], strict=True)
            ]
            print(
                f"{name}, {method}: mean Dice {np.mean(scores):.3f}, "
                f"worst {min(scores):.3f}, on {len(scores)} films"
            )
