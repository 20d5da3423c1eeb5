"""The default network and loss, trained as a plain PyTorch script would train them.

python -m benchmarks.plain_training FACES EPOCHS [--mixed] [--fused]

It decodes and augments each photo with torchvision in a DataLoader, and has the same optimisers.
"""

import argparse
import json
import time

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mlff_kernels as mk
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork
from mlff.training.optimizers import NetworkOptimizers

BATCH, SIZE, BORDER = 64, 74, 5
TRANSFORM = v2.Compose(
    [
        v2.Resize((SIZE, SIZE)),
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(
            5, (0.035, 0.035), (0.94, 1.06), interpolation=v2.InterpolationMode.BILINEAR
        ),
        v2.ColorJitter(0.4, 0.4),
        v2.RandomGrayscale(0.2),
        v2.PILToTensor(),
        v2.RandomErasing(0.4, value=128),
    ]
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces")
    parser.add_argument("epochs", type=int)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--mixed", action="store_true", help="use bfloat16 autocast")
    parser.add_argument("--fused", action="store_true", help="use the fused operators")
    options = parser.parse_args()

    data = ImageFolder(options.faces, TRANSFORM)
    loader = torch.utils.data.DataLoader(
        data, BATCH, shuffle=True, num_workers=options.workers, drop_last=True
    )
    network = FaceNetwork(Architecture(size=SIZE, dim=options.dim, border=BORDER))
    network.fusion.backend = "auto" if options.fused else "reference"
    network.class_weight = torch.nn.Parameter(0.01 * torch.randn(len(data.classes), options.dim))
    loss_of = mk.mlff_loss if options.fused else mk.reference.mlff_loss
    optimizers = NetworkOptimizers(network, 0.15)

    start = time.perf_counter()
    for _ in range(options.epochs):
        for images, labels in loader:
            with torch.autocast("cpu", enabled=options.mixed):
                features = network(images.permute(0, 2, 3, 1))
                loss = loss_of(features, network.decision_center, network.class_weight, labels)
            loss.backward()
            optimizers.take_gradients()
            for optimizer in optimizers.all:
                optimizer.step()
                optimizer.zero_grad()
    rate = options.epochs * len(loader) * BATCH / (time.perf_counter() - start)
    print(json.dumps({"photos_per_second": rate, "loss": loss.item()}))


if __name__ == "__main__":
    main()
