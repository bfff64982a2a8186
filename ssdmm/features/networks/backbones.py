"""Building an encoder: SqueezeNet, or a pretrained network from the model hub or a folder.

An encoder maps grey images in 0..1 to the outputs of its stages, each (n, channels, ...). Its
architecture is a dictionary of plain values, which can only select classes that are already
installed. Hub weights are read from safetensors alone, and no code is ever fetched.
"""

import json
import pickle
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ssdmm.errors import InputError, listing
from ssdmm.features.networks import require
from ssdmm.features.networks.squeezenet import IMAGENET_MEAN, IMAGENET_SD, SqueezeNet
from ssdmm.files import PathLike

TRANSFORMERS_TYPES = ("convnext", "dinov2", "resnet", "vit")
STAGES = 4

type Architecture = dict[str, Any]


class Pretrained(nn.Module):
    """A colour network from timm or transformers, behind the encoder's interface."""

    mean: Tensor
    sd: Tensor

    def __init__(self, body: Any, architecture: Architecture) -> None:
        super().__init__()
        self.body = body
        self.library = architecture["library"]
        for name in ("mean", "sd"):
            self.register_buffer(name, torch.tensor(architecture[name]).view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = ((x - self.mean) / self.sd).contiguous(memory_format=torch.channels_last)
        if self.library == "timm":
            return _spread(self.body.forward_intermediates(x, intermediates_only=True))
        options = {"interpolate_pos_encoding": True} if self.body.config.model_type == "vit" else {}
        output = self.body(x, output_hidden_states=True, **options)
        stages = _spread(output.hidden_states[1:])
        if stages[0].ndim == 4:
            return stages
        # A transformer's stages are its patch tokens, and last of all its class token.
        tokens = [stage[:, 1:] for stage in stages] + [output.last_hidden_state[:, :1]]
        return [stage.transpose(1, 2) for stage in tokens]


def _spread(layers: Any) -> list[Tensor]:
    """Return ``STAGES`` evenly spaced layers that end with the last."""
    return list(layers[:: -max(1, len(layers) // STAGES)][:STAGES][::-1])


def build(architecture: Architecture) -> nn.Module:
    """Return an encoder with random weights."""
    if architecture["library"] == "ssdmm":
        return SqueezeNet(architecture["bypass"], architecture["plain"])
    if architecture["library"] == "timm":
        require("timm")
        import timm

        # create_model also takes addresses, such as "hf-hub:..."; list_models has names only.
        if architecture["name"] not in timm.list_models():
            raise InputError(f"timm has no network {architecture['name']!r}. Upgrade timm.")
        body = timm.create_model(architecture["name"], num_classes=0)
        if not hasattr(body, "forward_intermediates"):
            raise InputError(f"timm's {architecture['name']} does not expose its stages.")
        return Pretrained(body, architecture)
    config = _transformers_config(architecture["config"])
    import transformers

    return Pretrained(transformers.AutoModel.from_config(config, **_options(config)), architecture)


def squeezenet(bypass: str, weights: PathLike | None) -> tuple[nn.Module, Architecture]:
    """Return SqueezeNet: random, or from "imagenet" or a file of torchvision's weights."""
    architecture = {"library": "ssdmm", "bypass": bypass, "plain": weights is not None}
    network = SqueezeNet(bypass, plain=weights is not None)
    if weights is not None:
        state = _imagenet_weights() if weights == "imagenet" else _read_weights(Path(weights))
        try:
            network.load_torchvision(state)
        except (KeyError, RuntimeError, TypeError) as error:
            raise InputError(
                f"{weights} does not hold the state_dict of torchvision's squeezenet1_1 ({error})."
            ) from error
    return network, architecture


def pretrained(name: PathLike) -> tuple[nn.Module, Architecture]:
    """Return the network in a folder or hub repository of config.json and model.safetensors."""
    folder = _locate(name)
    config = _read_json(folder / "config.json")
    if "architecture" in config:
        inputs = config.get("pretrained_cfg", {})
        architecture = {
            "library": "timm",
            "name": config["architecture"],
            "mean": inputs.get("mean", IMAGENET_MEAN),
            "sd": inputs.get("std", IMAGENET_SD),
            "size": inputs["input_size"][-1] if inputs.get("fixed_input_size") else None,
        }
        encoder = build(architecture)
        body, state = encoder.get_submodule("body"), _read_weights(folder / "model.safetensors")
        missing = [
            k for k, v in body.state_dict().items() if k not in state or state[k].shape != v.shape
        ]
        if not missing:
            body.load_state_dict(state, strict=False)
    else:
        settings = _transformers_config(config)
        import transformers

        processor = folder / "preprocessor_config.json"
        inputs = _read_json(processor) if processor.is_file() else {}
        architecture = {
            "library": "transformers",
            "config": config,
            "mean": inputs.get("image_mean", IMAGENET_MEAN),
            "sd": inputs.get("image_std", IMAGENET_SD),
        }
        bars = transformers.logging.is_progress_bar_enabled()
        transformers.logging.disable_progress_bar()
        try:
            body, report = transformers.AutoModel.from_pretrained(
                folder,
                config=settings,
                use_safetensors=True,
                output_loading_info=True,
                **_options(settings),
            )
        except (safetensors.SafetensorError, OSError, RuntimeError) as error:
            raise InputError(f"The weights of {name} cannot be read ({error}).") from error
        finally:
            if bars:
                transformers.logging.enable_progress_bar()
        encoder, missing = Pretrained(body, architecture), report["missing_keys"]
    if missing:
        raise InputError(f"The weights of {name} do not fit its config.json: {listing(missing)}.")
    return encoder, architecture


def _transformers_config(config: dict[str, Any]) -> Any:
    """Return the settings of a known model type, less any that could name code to fetch."""
    if config.get("model_type") not in TRANSFORMERS_TYPES:
        raise InputError(
            f"A backbone must be a timm model, or a transformers model of type "
            f"{listing(TRANSFORMERS_TYPES)}; this one's type is {config.get('model_type')!r}."
        )
    require("transformers")
    import transformers

    kind = transformers.CONFIG_MAPPING[config["model_type"]]
    known = kind().to_diff_dict().keys() - {"model_type", "transformers_version"}
    return kind(**{key: value for key, value in config.items() if key in known})


def _options(config: Any) -> dict[str, Any]:
    # ViT's pooler is not in classification checkpoints, and is not used here.
    pooler = {"add_pooling_layer": False} if config.model_type == "vit" else {}
    return {"trust_remote_code": False, "dtype": torch.float32, **pooler}


def _locate(name: PathLike) -> Path:
    """Return the folder that holds a backbone, downloading it if it is a hub repository."""
    folder = Path(name).expanduser()
    needed = ["config.json", "model.safetensors"]
    if not folder.is_dir():
        require("huggingface_hub")
        import huggingface_hub

        try:
            folder = Path(huggingface_hub.hf_hub_download(str(name), needed[0])).parent
            huggingface_hub.hf_hub_download(str(name), needed[1], revision=folder.name)
            if "model_type" in _read_json(folder / needed[0]):
                huggingface_hub.hf_hub_download(
                    str(name), "preprocessor_config.json", revision=folder.name
                )
        except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
            raise InputError(
                f"The backbone {str(name)!r} is not a folder, and the model hub did not supply it "
                f"({str(error).splitlines()[0]}). Give 'squeezenet', a repository such as "
                f"'facebook/dinov2-small', or a folder with {' and '.join(needed)}."
            ) from error
    if absent := [file for file in needed if not (folder / file).is_file()]:
        raise InputError(f"The backbone folder {name} lacks {' and '.join(absent)}.")
    return folder


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a JSON object ({error}).") from error


def _read_weights(path: Path) -> dict[str, Tensor]:
    """Read safetensors, or a PyTorch file with the loader that admits tensors only."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (
        OSError,
        EOFError,
        KeyError,
        RuntimeError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"{path} is missing, damaged, or holds more than tensors. Give a .safetensors file, "
            "or one written by torch.save(model.state_dict(), path)."
        ) from error


def _imagenet_weights() -> dict[str, Tensor]:
    require("torchvision")
    from torchvision.models import SqueezeNet1_1_Weights

    source = SqueezeNet1_1_Weights.IMAGENET1K_V1
    try:
        return dict(source.get_state_dict(check_hash=True, weights_only=True))
    except OSError as error:
        raise InputError(
            f"SqueezeNet's ImageNet weights could not be downloaded ({error}). "
            f"Fetch {source.url} elsewhere and give its path as weights."
        ) from error
