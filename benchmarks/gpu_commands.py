"""`python -m benchmarks.gpu_commands FOLDER DEVICE`: train with one rank, evaluate and embed."""

import subprocess
import sys
from pathlib import Path

from PIL import Image

from mlff.data.synthetic import synthetic_faces

if __name__ == "__main__":
    folder, device = Path(sys.argv[1]), sys.argv[2]
    faces, photos, run = synthetic_faces(24, 12, size=112), folder / "faces", folder / "run"
    for index, label in enumerate(faces.labels):
        (photos / f"person{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces.read(index)).save(photos / f"person{label}/{index}.png")
    torchrun = ["torch.distributed.run", "--standalone", "--nproc-per-node=1", "-m"]
    for command in (
        [*torchrun, "mlff", "train", photos, "--out", run, "--epochs=3", "--class-share=0.5"],
        ["mlff", "eval", run, photos],
        ["mlff", "embed", run, photos, "--out", folder / "templates.npz"],
    ):
        subprocess.run(
            [sys.executable, "-m", *command, "--aligned", "--device", device], check=True
        )
