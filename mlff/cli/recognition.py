"""align, embed, calibrate, verify and export."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import MlffError
from .common import (
    Outcome,
    add_command,
    add_detector,
    add_label_column,
    add_model,
    add_threshold,
    labelled,
    load_model,
)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "align", align)
    parser.add_argument("photos", metavar="PHOTOS", help="a folder, searched at every depth")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the crops")
    add_detector(parser)

    def with_model(run: Any) -> Any:
        add_model(parser := add_command(commands, run.__name__, run))
        return parser

    parser = with_model(embed)
    parser.add_argument("photos", metavar="PHOTOS", nargs="+", help="files or folders")
    parser.add_argument("--out", metavar="FILE.npz", required=True)

    parser = with_model(calibrate)
    parser.add_argument(
        "data",
        metavar="DATA",
        help="people that the model was not trained on: photos, or a gallery",
    )
    parser.add_argument("--far", metavar="RATE", type=float, default=1e-3, help="default: 0.001")
    add_label_column(parser)

    parser = with_model(verify)
    parser.add_argument("photos", metavar="PHOTO", nargs=2)
    add_threshold(parser)

    with_model(export).add_argument("--out", metavar="FILE.onnx", required=True)


def _output(path: str, suffix: str) -> str:
    """The suffix keeps a slip from overwriting a model, a gallery or a photo."""
    if Path(path).suffix.lower() != suffix:
        raise MlffError(f"--out: got {path}, expected a name that ends in {suffix}")
    return path


def align(options: Namespace) -> Outcome:
    """Crop each photo's subject to the five-point template."""
    from tqdm import tqdm

    from ..faces.crop_folders import align_folder
    from ..faces.detection import Detector

    outcomes = align_folder(options.photos, options.out, Detector(options.detector))
    errors = dict(tqdm(outcomes, unit="photo", disable=None))
    failed = {str(path): str(error) for path, error in errors.items() if error}
    done = len(errors) - len(failed)
    lines = [*failed.values(), f"Aligned {done} of {len(errors)} photos into {options.out}."]
    return Outcome({"aligned": done, "failed": failed}, lines, int(not done))


def embed(options: Namespace) -> Outcome:
    """Write photos' templates to an .npz file."""
    from ..recognition.photos import check_templates_target, embed_photos

    check_templates_target(out := _output(options.out, ".npz"))
    photos = embed_photos(load_model(options), options.photos, options.aligned)
    photos.save(out)
    lines = [f"Wrote {len(photos.paths)} templates to {out}; {len(photos.failed)} photos failed."]
    return Outcome({"templates": len(photos.paths), "failed": photos.failed}, lines)


def calibrate(options: Namespace) -> Outcome:
    """Set the model's threshold for a false-accept rate."""
    from ..models.loading import keep_calibration
    from ..recognition.verification import calibrate

    model = load_model(options)
    result = calibrate(model, labelled(options.data, options), options.far, aligned=options.aligned)
    kept = keep_calibration(model, options.model)
    lines = [
        f"Threshold {result.threshold:.4f} for a false-accept rate of {options.far:g}, from "
        f"{result.pairs:,} pairs among {result.people} people. It is saved in {kept}."
    ]
    if result.measured:
        lines.append("It allows for the uncertainty of measuring on so many people.")
    else:
        lines.append("So few people cannot show that rate: it is conservative, from a fitted tail.")
    if result.true_accept_rate is not None:
        lines.append(f"It accepts {result.true_accept_rate:.1%} of their same-person pairs.")
    return Outcome(result, lines)


def verify(options: Namespace) -> Outcome:
    """Say whether two photos show the same person."""
    from ..recognition.verification import verify

    model = load_model(options)
    result = verify(model, *options.photos, aligned=options.aligned, threshold=options.threshold)
    lines = [f"Similarity {result.similarity:.4f}"]
    if result.threshold is not None:
        lines[0] += f", threshold {result.threshold:.4f}: {'match' if result.match else 'no match'}"
    if options.threshold is None and model.calibration and model.calibration.source:
        lines.append(f"The model's threshold is {model.calibration.source}.")
    return Outcome(asdict(result), lines)


def export(options: Namespace) -> Outcome:
    """Write the model as one ONNX file, from pixels to template."""
    from ..recognition.export import export_onnx

    result = export_onnx(load_model(options), _output(options.out, ".onnx"))
    size = result.size
    what = "aligned crops" if result.aligned else "whole images"
    lines = [
        f"Wrote {options.out}. It takes {what} as uint8 RGB [N, {size}, {size}, 3], "
        f"and is within {result.largest_error:.1e} of PyTorch."
    ]
    return Outcome(result, lines)
