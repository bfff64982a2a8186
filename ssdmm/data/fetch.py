"""Public data to start from."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from PIL import Image

from ssdmm.data.datasets import load_dataset
from ssdmm.data.observations import Observations
from ssdmm.data.tables import write_table
from ssdmm.errors import InputError
from ssdmm.files import atomic, cache_folder
from ssdmm.progress import progress_bar

ZENODO = "https://zenodo.org/records/10519652/files"
# By image size, as published in the medmnist package (medmnist/info.py).
CHECKSUMS = {
    28: "md5:28209eda62fecd6e6a2d98b1501bb15f",
    64: "md5:8f4eceb4ccffa70c672198ea285246c6",
    128: "md5:05b46931834c231683c68f40c47b2971",
    224: "md5:d6a3c71de1b945ea11211b03746c1fe1",
}
CREDIT = (
    "PneumoniaMNIST, CC BY 4.0: Yang et al., MedMNIST v2, Scientific Data 2023, from the "
    "children's chest X-rays of Kermany et al., Cell 2018."
)


def fetch_pneumonia_mnist(size: int = 128, *, mirror: str | None = None) -> Observations:
    """Download PneumoniaMNIST once, and return its 5856 chest X-rays with the official split.

    The images are ``size`` pixels square: 28, 64, 128 or 224. They are kept in the cache as PNG
    files with a manifest, ``source``, which the command line reads too. ``mirror``, or the
    variable SSDMM_MIRROR, is another address that serves the same files. ``notes`` has the credit.
    """
    if size not in CHECKSUMS:
        raise InputError(f"PneumoniaMNIST comes in the sizes {list(CHECKSUMS)}, not {size}.")
    name = "pneumoniamnist" if size == 28 else f"pneumoniamnist_{size}"
    folder = cache_folder("data") / name
    manifest = folder / "manifest.csv"
    if not manifest.exists():
        address = f"{(mirror or os.environ.get('SSDMM_MIRROR') or ZENODO).rstrip('/')}/{name}.npz"
        archive = _download(address, CHECKSUMS[size], folder)
        write_table(_unpack(archive, folder), manifest)
        archive.unlink()
    return dataclasses.replace(load_dataset(manifest), notes=(CREDIT,))


def _download(address: str, checksum: str, folder: Path) -> Path:
    with progress_bar(None, "Downloading", total=1) as bar:
        bar.unit, bar.unit_scale = "B", True
        try:
            downloader = pooch.HTTPDownloader(progressbar=bar, timeout=30)
            return Path(pooch.retrieve(address, checksum, "download.npz", folder, None, downloader))
        except OSError as error:
            raise InputError(
                f"Cannot download {address} ({type(error).__name__}). Check the connection, or "
                "set SSDMM_MIRROR to another address that serves the file."
            ) from error
        except ValueError as error:
            raise InputError(
                f"{address} does not match its published checksum, so it was discarded. Try again."
            ) from error


def _unpack(archive: Path, folder: Path) -> pd.DataFrame:
    rows = []
    with np.load(archive, allow_pickle=False) as arrays:
        for split in ("train", "val", "test"):
            labels = np.array(["NORMAL", "PNEUMONIA"])[arrays[f"{split}_labels"].ravel()]
            for number, image in enumerate(arrays[f"{split}_images"]):
                file = f"{split}/{labels[number]}/{number:04}.png"
                with atomic(folder / file) as scratch:
                    Image.fromarray(image).save(scratch, compress_level=1)
                rows.append((file, labels[number], split))
    return pd.DataFrame(rows, columns=["file", "label", "split"])
