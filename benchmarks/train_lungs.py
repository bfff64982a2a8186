"""Train the lung model and write ``ssdmm/features/lungs.npz``. Needs torch; about 10 core-minutes.

A first round learns from the films with masks. Its model then labels children's films from the
training split of ``pneumonia``, and a second round adds those model-labelled films.
"""

import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import nn

from benchmarks import DATA
from benchmarks.lung_augmentation import augment
from benchmarks.lung_data import masked_films
from ssdmm.features import unet
from ssdmm.features.lungs import learned_lungs
from ssdmm.features.readers import read_image
from ssdmm.features.resampling import bounds, resize
from ssdmm.files import atomic

FILM, MAPS, BATCH = (192, 192), (96, 96), 12


class Layer(nn.Module):
    """A 3 x 3 convolution, with its kernel as the matrix that ``unet`` multiplies by."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(outputs, 9 * inputs) / (9 * inputs) ** 0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x, stride):
        kernel = self.kernel.view(len(self.kernel), 3, 3, -1).permute(0, 3, 1, 2)
        return self.norm(F.conv2d(x, kernel, stride=stride, padding=1))

    def folded(self):
        scale = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        return self.kernel.T * scale, self.norm.bias - self.norm.running_mean * scale


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict()
        for depth, (before, width) in enumerate(zip((2, *unet.WIDTHS), unet.WIDTHS, strict=False)):
            self.layers[f"down{depth}"] = Layer(before, width)
            self.layers[f"encode{depth}"] = Layer(width, width)
            if depth:
                self.layers[f"up{depth - 1}"] = Layer(width, before)
                self.layers[f"decode{depth - 1}"] = Layer(before, before)
        self.head = nn.Conv2d(unet.WIDTHS[0], 3, 3, padding=1)
        nn.init.constant_(self.head.bias, -2)

    def forward(self, x):
        hidden = unet.wiring(
            x,
            lambda name, x, stride: F.relu(self.layers[name](x, stride), inplace=True),
            lambda x: F.interpolate(x, scale_factor=2),
        )
        return self.head(hidden)

    @torch.no_grad()
    def export(self):
        pairs = {name: layer.folded() for name, layer in self.layers.items()}
        pairs["head"] = self.head.weight.permute(2, 3, 1, 0).reshape(-1, 3), self.head.bias
        return {
            name + suffix: value.detach().contiguous().numpy().copy()
            for name, pair in pairs.items()
            for suffix, value in zip(("", "_bias"), pair, strict=True)
        }


def example(image, sides, weight):
    film = resize(image, FILM)
    film = (film - film.min()) / np.ptp(film)
    return film, np.stack([resize(plane, MAPS) for plane in (*sides, weight)])


def two_sides(mask):
    """Return the two largest pieces of a mask, from left to right."""
    pieces, _ = ndimage.label(mask)
    largest = np.argsort(np.bincount(pieces.ravel())[1:])[-2:] + 1
    return sorted((pieces == n for n in largest), key=lambda side: np.nonzero(side)[1].mean())


def undisputed(sides):
    """Weigh a mask that takes in the lung behind the heart: 0 where conventions differ."""
    disputed = np.zeros_like(sides[0])
    for heart_side, side in enumerate(sides):
        rows, _ = bounds(side)
        down = ((np.arange(len(side)) - rows.start) / (rows.stop - rows.start))[:, None]
        across = side.cumsum(axis=1) / np.maximum(side.sum(axis=1, keepdims=True), 1)
        if heart_side:
            heart = across < np.interp(down, [0, 0.15, 0.35, 0.65], [0.1, 0.35, 0.4, 1.01])
        else:
            heart = 1 - across < np.interp(down, [0, 0.3, 0.7], [0.1, 0.25, 0.45])
        below = side[::-1].cumsum(axis=0)[::-1] < 0.1 * (rows.stop - rows.start)
        disputed |= side & (heart | below)
    lungs = sides[0] | sides[1]
    rim = lungs & ~ndimage.binary_erosion(lungs, iterations=len(lungs) // 100)
    return ~ndimage.binary_dilation(disputed, iterations=len(lungs) // 100) & ~rim


def labelled(name, weigh):
    films = masked_films(name).query("not held_out")
    for file, mask in zip(films["file"], films["mask"], strict=True):
        sides = two_sides(read_image(mask) > 0.5)
        yield example(read_image(file), sides, weigh(sides))


def train(network, sources, shares, steps, rate, rng):
    kernels = [layer.kernel for layer in network.layers.values()]
    others = [p for name, p in network.named_parameters() if not name.endswith("kernel")]
    optimisers = [
        torch.optim.Muon(kernels, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, weight_decay=0, fused=True),
    ]
    network.train()
    standing = (torch.arange(BATCH) > 0).float()
    losses = []
    for step in range(steps):
        picked = [sources[n] for n in rng.choice(len(sources), BATCH, p=shares)]
        views, maps = zip(*(augment(*s[rng.integers(len(s))], rng) for s in picked), strict=True)
        # One view in each batch is turned, and teaches only that it is not upright.
        inputs = [unet.channels(np.rot90(views[0], rng.choice([1, 2, 2, 3])))]
        inputs += [unet.channels(view) for view in views[1:]]
        x = torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2)
        target, weight = torch.from_numpy(np.stack(maps)).split([2, 1], dim=1)
        weight[0] = 0
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(x)
        sides, upright = logits.float().split([2, 1], dim=1)
        loss = F.binary_cross_entropy_with_logits(sides, target, weight)
        loss += 0.02 * F.binary_cross_entropy_with_logits(upright.mean(dim=(1, 2, 3)), standing)
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(
                (step + 1) / 50, 1, 1.5 * (1 - step / steps)
            )
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.item())
        if (step + 1) % 100 == 0:
            print(
                f"step {step + 1}: loss {np.mean(losses[-100:]):.4f}, {time.process_time():.0f} s"
            )


def model_labelled(weights, rng, count=900):
    """Label children's films by averaging over mirror images and tone curves."""
    files = sorted((DATA / "pneumonia" / "train").glob("*/*.jpeg"))
    for file in rng.choice(files, count, replace=False):
        image, votes = read_image(file), []
        for gamma in (0.8, 1.5):
            plain = learned_lungs(image**gamma, weights).mask
            mirrored = learned_lungs(image[:, ::-1] ** gamma, weights).mask[:, ::-1]
            votes += [[plain == 1, plain == 2], [mirrored == 2, mirrored == 1]]
        sides = np.mean(votes, axis=0)
        if (sides == 1).sum() > 0.85 * (sides > 0).sum():
            yield example(image, sides, np.ones_like(image))


def main():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    network = Network()
    sources = [
        list(labelled("montgomery", lambda sides: np.ones_like(sides[0]))),
        list(labelled("lung-masks", undisputed)),
    ]
    train(network, sources, [0.7, 0.3], 3000, 4e-3, rng)
    sources.append(list(model_labelled(network.export(), rng)))
    print("films by source:", [len(source) for source in sources])
    train(network, sources, [0.5, 0.27, 0.23], 5000, 3e-3, rng)
    weights = {name: value.astype(np.float16) for name, value in network.export().items()}
    with atomic(Path(unet.__file__).with_name("lungs.npz")) as scratch:
        np.savez(scratch, **weights)


if __name__ == "__main__":
    main()
