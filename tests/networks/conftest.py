import numpy as np
import pytest

import ssdmm


def draw_stripes(patients, seed, kinds=("across", "upright")):
    """Return noisy striped images, four a patient, with their labels and patients."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:40, :40]
    waves = {"across": y, "upright": x, "rings": np.hypot(x - 20, y - 20)}
    groups = np.repeat(np.arange(patients), 4)
    labels = np.array(kinds)[groups % len(kinds)]
    images = [
        np.sin(waves[label] * rng.uniform(0.6, 1) + rng.uniform(0, 6)) + rng.normal(0, 0.5, x.shape)
        for label in labels
    ]
    return np.array(images), labels, groups


@pytest.fixture(scope="session")
def stripes():
    return draw_stripes


@pytest.fixture(scope="session")
def trained():
    """SGS with a SqueezeNet that was really trained, on small images."""
    pytest.importorskip("torch")
    return ssdmm.SGSClassifier(size=32, epochs=10).fit(*draw_stripes(24, 0))


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A folder as timm publishes one, with a small random network."""
    timm = pytest.importorskip("timm")
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbone")
    save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return folder
