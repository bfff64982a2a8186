"""Memory while a local Dask cluster measures 5,000 and then 50,000 images, with no cache."""

import threading
import time

import distributed
import numpy as np
import psutil

from benchmarks import DATA
from ssdmm.evaluation import load_dataset, workers
from ssdmm.features import TextureFeatures


def peaks(count: int, processes: list[psutil.Process]) -> np.ndarray:
    """Return each process's largest resident memory in MB during the extraction."""
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.is_set():
            samples.append([process.memory_info().rss / 1e6 for process in processes])
            time.sleep(0.2)

    images = np.resize(load_dataset(DATA / "pneumonia").X, count)
    threading.Thread(target=watch, daemon=True).start()
    TextureFeatures("paper", "threshold", cache=False).extract(images)
    done.set()
    return np.max(samples, axis=0)


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        processes = [psutil.Process(), *(psutil.Process(w.pid) for w in cluster.workers.values())]
        with workers(cluster.scheduler_address):
            for count in (5_000, 50_000):
                client, worker = peaks(count, processes)
                print(f"{count} images: client and scheduler {client:.0f} MB, worker {worker:.0f}")
