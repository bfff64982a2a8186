import pytest

import ssdmm

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from ssdmm.features.networks import backbones  # noqa: E402
from ssdmm.features.networks.squeezenet import Fire, SqueezeNet  # noqa: E402


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    model = torchvision.models.squeezenet1_1().eval()
    for name, values in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(values, std=0.1)
    return model


@pytest.mark.parametrize(
    ("bypass", "expected"),
    [
        ("complex", "Conv2d Identity " * 4),
        ("simple", "NoneType Identity " * 4),
        ("none", "NoneType " * 8),
    ],
)
def test_shortcuts_are_identities_where_channels_match(bypass, expected):
    fires = [part for part in SqueezeNet(bypass).modules() if isinstance(part, Fire)]
    assert [type(fire.bypass).__name__ for fire in fires] == expected.split()


def test_a_bypass_adds_the_input():
    fire, bare = Fire(8, 2, 8, "simple", False).eval(), Fire(8, 2, 8, "none", False).eval()
    bare.load_state_dict(fire.state_dict())
    x = torch.randn(2, 8, 5, 5)
    torch.testing.assert_close(fire(x), x + bare(x))


@pytest.mark.parametrize("bypass", ["complex", "simple", "none"])
def test_torchvision_weights_give_torchvision_features(reference, bypass, tmp_path):
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    network, _ = backbones.squeezenet(bypass, tmp_path / "weights.pth")
    grey = torch.rand(2, 1, 67, 67)
    preset = torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1.transforms()
    colour = torchvision.transforms.Normalize(preset.mean, preset.std)(grey.repeat(1, 3, 1, 1))
    torch.testing.assert_close(network(grey)[-1], reference.features(colour), atol=1e-4, rtol=1e-4)


def test_imagenet_weights_come_from_torchvision_and_the_bypass_learns(
    reference, stripes, monkeypatch
):
    source = torchvision.models.SqueezeNet1_1_Weights
    monkeypatch.setattr(source, "get_state_dict", lambda *_, **__: reference.state_dict())
    model = ssdmm.SGSClassifier(weights="imagenet", size=32, epochs=1).fit(*stripes(6, 0))
    weights = model.network_.weights
    started = reference.features[3].squeeze.weight.detach().numpy()
    assert weights["stages.0.0.squeeze.weight"] == pytest.approx(started, abs=1e-3)
    assert weights["stages.0.0.gate"] != 0


def test_other_files_are_refused_by_name(reference, tmp_path):
    torch.save(torchvision.models.squeezenet1_0().state_dict(), tmp_path / "older.pth")
    torch.save(reference, tmp_path / "pickled.pth")
    (tmp_path / "text.pth").write_text("not weights")
    for name in ("older.pth", "pickled.pth", "text.pth", "absent.pth"):
        with pytest.raises(ssdmm.InputError, match=name):
            backbones.squeezenet("complex", tmp_path / name)
