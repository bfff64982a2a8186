"""Time a core spends on one image, and the texture statistics beside other libraries'."""

import time

import mahotas
import numpy as np
from skimage.feature import graycomatrix, graycoprops
from threadpoolctl import threadpool_limits

from benchmarks import DATA
from ssdmm.features import (
    TextureFeatures,
    cooccurrence_features,
    glcm_features,
    read_image,
    segment_lungs,
    zones,
)
from ssdmm.features.regions import Region

ANGLES = np.arange(4) * np.pi / 4


def milliseconds(work, items):
    """Return the best of three passes, in processor time an item."""
    passes = []
    for _ in range(3):
        start = time.process_time()
        for item in items:
            work(item)
        passes.append(time.process_time() - start)
    return 1000 * min(passes) / len(items)


def by_mahotas(levels, _, distance=1):
    return mahotas.features.haralick(
        levels, ignore_zeros=True, use_x_minus_y_variance=True, distance=distance
    )


def by_scikit_image(levels, n_levels, distance=1):
    """Only the four of the statistics that scikit-image has, which flatters it."""
    counts = graycomatrix(levels, [distance], ANGLES, n_levels + 1, symmetric=True)[1:, 1:]
    return [graycoprops(counts, name) for name in ("contrast", "correlation", "ASM", "entropy")]


def zone_by_zone(measure, region):
    """The default set's own pictures and zones, with a peer's call on each zone's box."""
    for levels, zone, distance in zones.quantised_views(region):
        for number in range(2 * len(zones.ZONES)):
            own = levels * (zone == number)
            box = mahotas.croptobbox(own)
            try:
                measure(box, zones.LEVELS, distance)
            except ValueError:
                continue  # mahotas refuses a zone too thin for pairs in every direction.


def compare(title, ours, theirs, items):
    own = milliseconds(ours, items)
    print(f"{title}: {own:.2f} ms")
    for name, measure in (("mahotas", by_mahotas), ("scikit-image", by_scikit_image)):
        peer = milliseconds(lambda item, measure=measure: theirs(measure, item), items)
        print(f"  {name}: {peer:.2f} ms, {peer / own:.1f} times as long")


def main():
    small = sorted((DATA / "pneumonia" / "train").glob("*/*"))[::100]
    large = max((DATA / "full-size-xray").glob("*g"), key=lambda file: read_image(file).size)
    features = TextureFeatures(n_jobs=1, cache=False, progress=False)
    each = milliseconds(features.extract, [small]) / len(small)
    print(f"read, segment and measure, 224 px: {each:.1f} ms")
    each = milliseconds(features.extract, [[large]])
    print(f"read, segment and measure, {read_image(large).size / 1e6:.0f} MP: {each:.0f} ms")

    films = [(image, segment_lungs(image)) for image in map(read_image, small)]
    compare(
        "default set",
        lambda film: glcm_features(*film),
        lambda measure, film: zone_by_zone(measure, Region.cut(*film)),
        films,
    )
    compare(
        "the paper's nine, of 224 px already in 32 levels",
        lambda levels: cooccurrence_features(levels, 32),
        lambda measure, levels: measure(levels, 32),
        [((31 * image).astype(np.uint8) + 1) * (mask > 0) for image, mask in films],
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
