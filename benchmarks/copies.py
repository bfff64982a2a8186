"""What the search for copies finds in the real data, and the processor time that it takes."""

import os
import tempfile
import time

import pandas as pd

from benchmarks import DATA
from ssdmm.evaluation import find_copies, load_dataset
from ssdmm.evaluation.copies import join

SETS = {
    "covid-xray-augmented": {},
    "covid-xray": {},
    "pneumonia": {},
    "covid-ct": {},
    "montgomery": {},
    "tables/hydrochem.csv": {"label": "River", "group": "Site", "columns": "H:TOC"},
    "tables/olive.csv": {"label": "region", "columns": "palmitic:eicosenoic"},
    "tables/glass.csv": {"label": "type", "columns": "Na:Fe"},
}


def census(name: str) -> dict:
    data = load_dataset(DATA / name, **SETS[name])
    start = time.process_time()
    copies = find_copies(data)
    seconds = time.process_time() - start
    families = pd.DataFrame({"patient": data.groups, "label": data.y}).groupby(copies)
    sizes, varied = families.size(), (families.nunique() > 1).sum()
    return {
        "rows": len(data),
        "families by size": sizes[sizes > 1].value_counts().sort_index().to_dict(),
        "across patients": varied["patient"],
        "across labels": varied["label"],
        "independent groups": join(copies, data.groups).max() + 1,
        "seconds": round(seconds, 1),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SSDMM_CACHE"]:
        print(pd.DataFrame({name: census(name) for name in SETS}).T.to_string())
