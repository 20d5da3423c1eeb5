import io
import os
import struct
import subprocess
import sys

from PIL import Image
from safetensors.torch import load_file

TINY = {
    "size": 16,
    "dim": 32,
    "epochs": 2,
    "batch_size": 14,
    "precision": "float32",
    "device": "cpu",
}


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | settings).items()]


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def weights(run):
    return load_file(run / "model.safetensors")


def start(*arguments, ranks=1, **options):
    """Starts `python -m ...`, under torchrun if there are several ranks."""
    launcher = [
        "-m",
        "torch.distributed.run",
        "--local-addr=127.0.0.1",
        "--standalone",
        f"--nproc-per-node={ranks}",
    ]
    return subprocess.Popen(
        [sys.executable, *(launcher if ranks > 1 else []), "-m", *map(str, arguments)],
        env=os.environ
        | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process):
    out, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    return out


MAGIC = struct.pack("<I", 0xCED7230A)


def write_recordio(folder, records):
    """`records` maps each key to (a label or a list of them, the body)."""
    data, lines = b"", []
    for key, (label, body) in records.items():
        many = label if isinstance(label, list) else []
        payload = (
            struct.pack(f"<IfQQ{len(many)}f", len(many), 0 if many else label, key, 0, *many) + body
        )
        lines.append(f"{key}\t{len(data)}\n")
        cuts = [i for i in range(0, len(payload), 4) if payload[i : i + 4] == MAGIC]
        parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
        for flag, part in zip([1, *[2] * (len(cuts) - 1), 3] if cuts else [0], parts, strict=True):
            data += MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
    (folder / "train.rec").write_bytes(data)
    (folder / "train.idx").write_text("".join(lines))
    return folder
