"""The names of ``ssdmm.data`` that users import from ``ssdmm.evaluation``."""

from ssdmm.data.datasets import Dataset as Dataset
from ssdmm.data.datasets import load_dataset as load_dataset
from ssdmm.data.examples import simulated_films as simulated_films
from ssdmm.data.examples import simulated_sediments as simulated_sediments
from ssdmm.data.examples import texture_patches as texture_patches
from ssdmm.data.fetch import fetch_pneumonia_mnist as fetch_pneumonia_mnist
from ssdmm.data.tables import write_table as write_table
