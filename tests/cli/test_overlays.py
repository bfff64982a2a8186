import numpy as np
from PIL import Image

from ssdmm.cli.outputs import write_overlays
from ssdmm.evaluation import Dataset
from ssdmm.features import TextureFeatures


def test_overlays_of_scattered_images_do_not_repeat_their_absolute_paths(tmp_path):
    places = ["mnt/archive/2020/north/films/1.png", "home/ann/copy/south/films/1.png"]
    images = np.array([tmp_path / place for place in places])
    for path in images:
        path.parent.mkdir(parents=True)
        Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64), dtype="u1")).save(
            path
        )
    data, out = Dataset("images", images, source=tmp_path / "study" / "list.csv"), tmp_path / "out"
    write_overlays(data, (), TextureFeatures("paper", "none"), out)
    drawn = sorted(path.relative_to(out).as_posix() for path in out.rglob("*.png"))
    assert drawn == ["north/films/1.png.lungs.png", "south/films/1.png.lungs.png"]
