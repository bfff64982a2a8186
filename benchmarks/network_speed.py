"""Images a second, against an ordinary torchvision loop on the same network, images and cores.

    python -m benchmarks.network_speed [--images N] [--epochs N] [--profile]

Each side starts from the files, so ours pays for its one decoding. The ordinary loop is timed
without and with loader processes, and the faster counts.
"""

import argparse
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from benchmarks import DATA
from ssdmm.features import Augmentation
from ssdmm.features.networks import backbones, network, pixels, running, training
from ssdmm.features.networks.base import FROM_SCRATCH, FROZEN

CPU = torch.device("cpu")
BATCH = FROM_SCRATCH.batch_size
USUAL_AUGMENTATION = [
    transforms.RandomAffine(15, (0.1, 0.1), (0.9, 1.4), interpolation=2),
    transforms.RandomHorizontalFlip(),
    transforms.ColorJitter(0.4, 0.4),
]


def folder(side, count, changes=()):
    steps = [transforms.Grayscale(), transforms.Resize((side, side)), *changes]
    whole = datasets.ImageFolder(
        DATA / "covid-ct", transforms.Compose([*steps, transforms.ToTensor()])
    )
    return Subset(whole, np.linspace(0, len(whole) - 1, count).astype(int))


def decoded(images, side):
    pixels._decode.cache_clear()
    paths, labels = zip(*(images.dataset.samples[i] for i in images.indices), strict=True)
    squares = pixels.read_squares(paths, side, {}, torch.get_num_threads())
    return np.stack(list(squares)), np.array(labels)


def usual_training(count, epochs, workers):
    encoder, head = backbones.squeezenet("complex", None)[0], nn.Linear(512, 2)
    optimiser = torch.optim.AdamW([*encoder.parameters(), *head.parameters()])
    images = folder(FROM_SCRATCH.side, count, USUAL_AUGMENTATION)
    loader = DataLoader(images, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
    for _ in range(epochs):
        for x, y in loader:
            logits = head(encoder(x + 0.02 * torch.randn_like(x))[-1].mean((2, 3)))
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, y).backward()
            optimiser.step()
    return count * epochs


def our_training(count, epochs):
    squares, labels = decoded(folder(FROM_SCRATCH.side, count), FROM_SCRATCH.side)
    recipe = training.Recipe(epochs, 2e-3, BATCH, epochs, Augmentation())
    encoder = backbones.squeezenet("complex", None)[0]
    training.train(encoder, squares, labels, np.zeros(count, bool), recipe, 0, CPU, False)
    return count * epochs


def usual_features(encoder, side, count, workers):
    with torch.no_grad():
        for x, _ in DataLoader(folder(side, count), BATCH, num_workers=workers):
            encoder(x)[-1].flatten(2).mean(2)
    return count


def our_features(recorded, count):
    network._runner(recorded, CPU).known.clear()
    return len(recorded.features(decoded(folder(recorded.side, count), recorded.side)[0], "cpu"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=192)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--profile", action="store_true", help="list our costliest operators")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; one thread")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    workers = [0] if arguments.cpu_time else [0, 2]
    if arguments.cpu_time:
        torch.set_num_threads(1)

    def rate(job, count, profiled=False):
        job(BATCH)
        with torch.profiler.profile() if profiled else nullcontext() as profile:
            start = clock()
            speed = job(count) / (clock() - start)
        if profile:
            print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=8))
        return speed

    def compare(name, ours, usual, count):
        best = max(rate(partial(usual, workers=number), count) for number in workers)
        own = rate(ours, count)
        print(f"{name}: {own:.0f} against {best:.0f} images a second, {own / best:.2f} times")
        if arguments.profile:
            rate(ours, count, profiled=True)

    print(f"{torch.get_num_threads()} threads, bfloat16: {running.has_bfloat16(CPU)}")
    jobs = (partial(job, epochs=arguments.epochs) for job in (our_training, usual_training))
    compare("SqueezeNet, training", *jobs, arguments.images)
    for name, (encoder, architecture), side, count in (
        ("SqueezeNet", backbones.squeezenet("complex", None), FROM_SCRATCH.side, 4),
        ("ResNet-18", backbones.pretrained("timm/resnet18.a1_in1k"), FROZEN.side, 0.5),
        ("DINOv2-small", backbones.pretrained("facebook/dinov2-small"), FROZEN.side, 0.25),
    ):
        ours = partial(our_features, network.Network.of(encoder, architecture, side))
        usual = partial(usual_features, encoder.eval(), side)
        compare(f"{name}, features", ours, usual, int(count * arguments.images))


if __name__ == "__main__":
    main()
