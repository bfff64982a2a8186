"""Peak memory while one process measures 5,000 and then 50,000 images, with no cache.

The one optional argument is the ``lungs`` setting; ``none`` takes a third of the time.
"""

import resource
import sys

import numpy as np

from benchmarks import DATA
from ssdmm.evaluation import load_dataset
from ssdmm.features import TextureFeatures

if __name__ == "__main__":
    files = load_dataset(DATA / "pneumonia").X
    features = TextureFeatures(
        lungs=sys.argv[1] if sys.argv[1:] else "learned", n_jobs=1, cache=False
    )
    for count in (5_000, 50_000):
        table = features.extract(np.resize(files, count)).table.memory_usage().sum() / 1e6
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
        print(f"{count} images: peak {peak:.0f} MB, of which {table:.0f} MB is the result")
