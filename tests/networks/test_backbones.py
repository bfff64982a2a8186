import json
import shutil

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import ssdmm
from ssdmm.features import DeepFeatures, TextureFeatures

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

from ssdmm.features.networks import backbones, network, running, streamline  # noqa: E402

TOKENS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
MAPS = {"hidden_sizes": [8, 16], "depths": [1, 1]}
CONFIGS = {"dinov2": TOKENS, "vit": TOKENS, "resnet": MAPS, "convnext": MAPS | {"num_stages": 2}}


def colour(grey):
    mean, sd = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    return (grey - torch.tensor(mean)[:, None, None]) / torch.tensor(sd)[:, None, None]


@pytest.mark.parametrize("kind", backbones.TRANSFORMERS_TYPES)
def test_a_transformers_folder_gives_that_models_output(kind, tmp_path):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(tmp_path)
    encoder, architecture = backbones.pretrained(tmp_path)
    rebuilt = backbones.build(json.loads(json.dumps(architecture))).eval()
    rebuilt.load_state_dict(encoder.state_dict())
    grey = torch.rand(2, 1, 32, 32)
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    expected = model.base_model(colour(grey), **options).last_hidden_state
    expected = expected if expected.ndim == 4 else expected[:, 0, :, None]
    torch.testing.assert_close(rebuilt(grey)[-1], expected, atol=1e-4, rtol=1e-4)
    squares = (255 * grey[:, 0]).round().byte().numpy()
    means = expected.flatten(2).mean(2).detach().numpy()
    found = network.Network.of(encoder, architecture, 32).features(squares)[:, -16:]
    assert np.linalg.norm(found - means) < 0.05 * np.linalg.norm(means)


def test_features_are_the_spread_and_mean_of_a_timm_models_maps(tiny_backbone):
    model = timm.create_model("test_resnet", checkpoint_path=f"{tiny_backbone}/model.safetensors")
    model.eval()
    squares = np.random.default_rng(0).integers(256, size=(3, 64, 64), dtype=np.uint8)
    inputs = [torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")]
    maps = model.forward_features((torch.tensor(squares)[:, None] / 255 - inputs[0]) / inputs[1])
    expected = torch.cat([maps.std((2, 3), correction=0), maps.mean((2, 3))], 1).detach().numpy()
    found = network.Network.of(*backbones.pretrained(tiny_backbone), 64).features(squares)
    assert found[:, -expected.shape[1] :] == pytest.approx(expected, abs=float(expected.max()) / 50)


@pytest.mark.parametrize(
    ("name", "left"), [("squeezenet", 1), ("test_resnet", 0), ("second use", 1)]
)
def test_folding_normalisation_keeps_the_output(name, left, tiny_backbone):
    class SecondUse(torch.nn.Sequential):
        def forward(self, x):
            return [(made := self[0](x)) + self[1](made)]

    encoder = {
        "squeezenet": backbones.squeezenet("complex", None)[0],
        "test_resnet": backbones.pretrained(tiny_backbone)[0],
        "second use": SecondUse(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2)),
    }[name]
    images = torch.rand(4, 1, 32, 32)
    encoder.train()(images)
    faster = streamline.folded(encoder.eval(), 32)
    assert sum(type(layer) is torch.nn.BatchNorm2d for layer in faster.modules()) == left
    torch.testing.assert_close(faster(images), encoder(images), atol=1e-4, rtol=1e-4)


def test_a_saved_model_needs_neither_its_backbone_folder_nor_its_cache(
    tiny_backbone, stripes, tmp_path, monkeypatch
):
    folder = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    images, labels, groups = stripes(6, 0)
    model = ssdmm.SGSClassifier(backbone=folder, size=32).fit(images, labels, groups)
    expected = model.predict_proba(images)
    model.save(tmp_path / "model")
    shutil.rmtree(folder)
    network._runner.cache_clear()
    monkeypatch.setenv("SSDMM_CACHE", str(tmp_path / "empty"))
    assert ssdmm.load(tmp_path / "model").predict_proba(images) == pytest.approx(expected)


def test_frozen_features_are_computed_once(tiny_backbone, stripes, monkeypatch):
    images = stripes(4, 3)[0]
    first = DeepFeatures(tiny_backbone, size=32).fit_transform(images)
    network._runner.cache_clear()
    monkeypatch.setattr(running, "describe", None)
    assert DeepFeatures(tiny_backbone, size=32).fit_transform(images) == pytest.approx(first)


def test_components_are_uncorrelated_and_centred_on_the_training_images(tiny_backbone, stripes):
    values = DeepFeatures(tiny_backbone, size=32, n_components=5).fit_transform(stripes(8, 0)[0])
    assert np.corrcoef(values.T) == pytest.approx(np.eye(5), abs=1e-4)
    assert values.mean(axis=0) == pytest.approx(0, abs=1e-4)


def test_fine_tuning_changes_the_weights_and_separates_the_classes(tiny_backbone, stripes):
    frozen = DeepFeatures(tiny_backbone, size=32).fit(stripes(2, 0)[0])
    features = DeepFeatures(tiny_backbone, True, size=32, epochs=20, learning_rate=0.005)
    model = ssdmm.ImageClassifier(features, LogisticRegression()).fit(*stripes(20, 0))
    assert model.features_.network_ != frozen.network_
    assert model.score(*stripes(10, 1)[:2]) > 0.9


def test_a_classifier_is_told_which_images_the_network_never_trained_on(tiny_backbone, stripes):
    class Listener(LogisticRegression):
        def fit(self, X, y, unseen=None):
            self.unseen_ = unseen
            return super().fit(X, y)

    images, labels, groups = stripes(14, 0)
    images[0] = 0  # Skipped, so that positions and rows differ.
    features = DeepFeatures(tiny_backbone, True, size=32, epochs=1)
    with pytest.warns(UserWarning, match="Skipped"):
        model = ssdmm.ImageClassifier(features, Listener()).fit(images, labels, groups)
    unseen = model.classifier_.unseen_
    assert list(1 + np.flatnonzero(unseen)) == list(model.features_.held_out_)
    assert unseen.any() and not set(groups[1:][unseen]) & set(groups[1:][~unseen])


def test_a_mixture_on_joined_features_is_saved_whole(tiny_backbone, stripes, tmp_path):
    texture = TextureFeatures("paper", "none", n_jobs=1)
    features = DeepFeatures(tiny_backbone, size=32, n_components=2, texture=texture)
    classifier = ssdmm.MixtureClassifier("gaussian", 1, "ml", "whiten", calibrate=False)
    model = ssdmm.ImageClassifier(features, classifier).fit(*stripes(16, 0))
    model.save(tmp_path / "model")
    images = stripes(2, 1)[0]
    loaded = ssdmm.load(tmp_path / "model")
    assert loaded.predict_proba(images) == pytest.approx(model.predict_proba(images))


def test_texture_joins_row_by_row_past_a_bad_image(tiny_backbone, stripes):
    images = stripes(3, 0)[0]
    images[2] = 0
    texture = TextureFeatures("paper", "none", n_jobs=1)
    features = DeepFeatures(tiny_backbone, size=32, n_components=2, texture=texture).fit(images)
    found = features.extract(images)
    assert list(found.skipped) == [2]
    assert list(found.table.columns) == list(features.get_feature_names_out())
    usable = np.delete(images, 2, axis=0)
    expected = PCA().fit_transform(StandardScaler().fit_transform(texture.transform(usable)))
    assert found.table.filter(like="texture").to_numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "local-dir:."}, "timm has no network"),
        ({"architecture": "test_byobnet"}, "do not fit"),
        ({"model_type": "custom", "auto_map": {"AutoModel": "own.Model"}}, "type is 'custom'"),
        ([1], "not a JSON object"),
    ],
)
def test_a_folder_can_only_select_an_installed_network(tiny_backbone, tmp_path, config, message):
    shutil.copy(tiny_backbone / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ssdmm.InputError, match=message):
        backbones.pretrained(tmp_path)


def test_settings_that_name_code_are_dropped():
    named = {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "own/kernel"}
    config = {"model_type": "dinov2", **TOKENS, **named}
    settings = backbones._transformers_config(config)
    assert not hasattr(settings, "auto_map") and settings._attn_implementation is None


def test_pickled_weights_are_not_read(tiny_backbone, tmp_path):
    shutil.copy(tiny_backbone / "config.json", tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ssdmm.InputError, match=r"lacks model\.safetensors"):
        backbones.pretrained(tmp_path)
