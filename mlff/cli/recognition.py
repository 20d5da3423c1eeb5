"""align, embed, calibrate, verify, enroll, identify and export."""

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
    labelled,
    load_model,
    table,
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
    parser.add_argument("data", metavar="DATA", help="people that the model was not trained on")
    parser.add_argument("--far", metavar="RATE", type=float, default=1e-3, help="default: 0.001")
    add_label_column(parser)

    with_model(verify).add_argument("photos", metavar="PHOTO", nargs=2)

    parser = with_model(enroll)
    parser.add_argument(
        "gallery", metavar="GALLERY", help="an SQLite file; made if it is not there"
    )
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "--add", metavar=("NAME", "PHOTOS"), nargs="+", help="one person's files or folders"
    )
    action.add_argument(
        "--people", metavar="DATA", help="everyone in a folder of people, or a list"
    )
    action.add_argument("--list", action="store_true", help="show who is enrolled")
    action.add_argument("--remove", metavar="NAME", help="erase a person's templates")
    add_label_column(parser)

    parser = with_model(identify)
    parser.add_argument("gallery", metavar="GALLERY")
    parser.add_argument("photos", metavar="PHOTOS", nargs="+", help="files or folders")
    parser.add_argument(
        "--top", metavar="K", type=int, default=3, help="people to show; default: 3"
    )

    with_model(export).add_argument("--out", metavar="FILE.onnx", required=True)


def _output(path: str, suffix: str) -> str:
    """The suffix keeps a slip from overwriting a model, a gallery or a photo."""
    if Path(path).suffix.lower() != suffix:
        raise MlffError(f"--out: got {path}, expected a name that ends in {suffix}")
    return path


def align(options: Namespace) -> Outcome:
    """Crop each photo's subject to the five-point template."""
    from tqdm import tqdm

    from ..data.alignment import Detector
    from ..data.crop_folders import align_folder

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
    from ..models.model import model_file
    from ..recognition.verification import calibrate

    model = load_model(options)
    result = calibrate(model, labelled(options.data, options), options.far, aligned=options.aligned)
    model.save(model_file(options.model))
    lines = [
        f"Threshold {result.threshold:.4f} for a false-accept rate of {options.far:g}, from "
        f"{result.pairs:,} pairs among {result.people} people. It is saved with the model."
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

    result = verify(load_model(options), *options.photos, aligned=options.aligned)
    lines = [f"Similarity {result.similarity:.4f}"]
    if result.threshold is not None:
        lines[0] += f", threshold {result.threshold:.4f}: {'match' if result.match else 'no match'}"
    return Outcome(asdict(result), lines)


def enroll(options: Namespace) -> Outcome:
    """Add people to a gallery, list them, or remove one."""
    from ..recognition.gallery import Gallery, check_person
    from ..recognition.photos import enroll_people, expand

    if options.list:
        people = Gallery(options.gallery).people()
        return Outcome(
            {"people": people},
            table([("person", "templates"), *((x, str(n)) for x, n in people.items())]),
        )
    if options.remove is not None:
        removed = Gallery(options.gallery).remove(options.remove)
        return Outcome({"removed": removed}, [f"Erased {removed} templates of {options.remove}."])
    gallery = Gallery(options.gallery, load_model(options))
    if options.add:
        check_person(options.add[0])
        added = gallery.enroll(options.add[0], expand(options.add[1:]), aligned=options.aligned)
    else:
        added = enroll_people(gallery, labelled(options.people, options), options.aligned)
    return Outcome({"added": added}, [f"Added {added} templates to {options.gallery}."])


def identify(options: Namespace) -> Outcome:
    """Find who is in each photo, or say that they are unknown."""
    from ..recognition.gallery import Gallery
    from ..recognition.photos import identify_photos

    gallery = Gallery(options.gallery, load_model(options))
    found, failed = identify_photos(gallery, options.photos, options.top, options.aligned)
    lines = [
        f"{path}: {x.person or 'unknown'}  "
        f"({', '.join(f'{name} {score:.3f}' for name, score in x.candidates)})"
        for path, x in found.items()
    ]
    figures = {"photos": {path: asdict(x) for path, x in found.items()}, "failed": failed}
    return Outcome(figures, lines)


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
