"""enroll, identify and cluster."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..text import table
from .common import (
    Outcome,
    add_command,
    add_label_column,
    add_model,
    add_threshold,
    labelled,
    load_model,
)

if TYPE_CHECKING:
    from ..models.embedder import Face
    from ..recognition.naming import Identity


def add_commands(commands: Any) -> None:
    def with_model(run: Any) -> ArgumentParser:
        add_model(parser := add_command(commands, run.__name__, run))
        return parser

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
    action.add_argument("--remove-photo", metavar="PHOTO", help="erase what came from one photo")
    add_label_column(parser)

    parser = with_model(identify)
    parser.add_argument("gallery", metavar="GALLERY")
    parser.add_argument("photos", metavar="PHOTOS", nargs="+", help="files or folders")
    parser.add_argument(
        "--top", metavar="K", type=int, default=3, help="people to show; default: 3"
    )
    add_threshold(decision := parser.add_mutually_exclusive_group())
    decision.add_argument(
        "--closed", action="store_true", help="everyone is enrolled, so name the nearest person"
    )
    parser.add_argument("--draw", metavar="DIR", help="write the photos with boxes and names")

    parser = with_model(cluster)
    parser.add_argument("photos", metavar="PHOTOS", nargs="+", help="files or folders")
    parser.add_argument(
        "--out", metavar="DIR", default="clusters", help="a new folder; default: clusters"
    )
    add_threshold(parser)


def enroll(options: Namespace) -> Outcome:
    """Add people to a gallery, list them, or remove a person or a photo."""
    from ..recognition.gallery import Gallery, check_person
    from ..recognition.photos import enroll_people, enroll_photos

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
    if options.remove_photo is not None:
        lost = gallery.remove_photo(options.remove_photo, aligned=options.aligned)
        lines = [f"Erased {count} templates of {person}." for person, count in lost.items()]
        return Outcome({"removed": sum(lost.values()), "people": lost}, lines)
    if options.add:
        check_person(options.add[0])
        added, left_out = enroll_photos(gallery, options.add[0], options.add[1:], options.aligned)
    else:
        added, left_out = enroll_people(gallery, labelled(options.people, options), options.aligned)
    lines = [f"Added {added} templates to {options.gallery}."]
    if left_out:
        lines.append(f"Left out {len(left_out)} photos, named above.")
    return Outcome({"added": added} | ({"left_out": left_out} if left_out else {}), lines)


def _place(face: "Face") -> dict[str, Any]:
    return {"box": [round(x, 1) for x in face.box], "score": face.score, "quality": face.quality}


def _answer(x: "Identity") -> dict[str, Any]:
    return {"person": x.person, "candidates": x.candidates, "threshold": x.threshold}


def _in_words(x: "Identity") -> str:
    scores = ", ".join(f"{name} {score:.3f}" for name, score in x.candidates)
    threshold = "" if x.threshold is None else f"; threshold {x.threshold:.3f}"
    return f"{x.person or 'unknown'}  ({x.refusal or scores or 'nobody is enrolled'}{threshold})"


def identify(options: Namespace) -> Outcome:
    """Find who each face in each photo is, or say that they are unknown."""
    from ..recognition.drawing import draw, drawing_targets
    from ..recognition.gallery import Gallery
    from ..recognition.photos import expand, identify_photos

    gallery, photos = Gallery(options.gallery, load_model(options)), expand(options.photos)
    targets = drawing_targets(photos, options.draw) if options.draw else {}
    chosen = {name: getattr(options, name) for name in ("aligned", "threshold", "closed")}
    found, failed = identify_photos(gallery, photos, options.top, **chosen)
    lines, figures = [], {}
    for path, identities in found.items():
        faces = [_answer(x) | _place(x.face) | {"refusal": x.refusal} for x in identities if x.face]
        figures[path] = _answer(identities[0]) | {"faces": faces}
        lines.append(f"{path}: {_in_words(identities[0])}")
        lines += [
            f"  also at {x.face.box[0]:.0f}, {x.face.box[1]:.0f}: {_in_words(x)}"
            for x in identities[1:]
            if x.face
        ]
        if targets:
            draw(path, identities, targets[path])
            figures[path]["drawing"] = str(targets[path])
            lines.append(f"  drawn in {targets[path]}")
    return Outcome({"photos": figures, "failed": failed}, lines)


def cluster(options: Namespace) -> Outcome:
    """Sort the faces in unlabelled photos by person."""
    from ..models.scanning import report_failures
    from ..recognition.cluster_folder import NAMES, check_empty, write_clusters
    from ..recognition.clustering import cluster_each, merging_threshold
    from ..recognition.photos import expand

    check_empty(out := Path(options.out))
    model, photos = load_model(options), expand(options.photos)
    people, failures = cluster_each(model, photos, options.threshold, options.aligned)
    report_failures(failures, len(photos))
    names = write_clusters(people, photos, out, whole=not model.aligned)
    threshold, count = merging_threshold(model, options.threshold), sum(map(len, people))
    lines = [
        f"Sorted {count} faces into {len(people)} people, at a threshold of {threshold:.3f}.",
        f"Look at the sheets in {out}, type names into {out / NAMES}, and give that list to "
        "`mlff enroll MODEL GALLERY --people`.",
    ]
    figures = {
        "people": {
            name: [{"photo": str(photos[face.image])} | _place(face) for face in faces]
            for name, faces in zip(names, people, strict=True)
        },
        "threshold": threshold,
        "list": str(out / NAMES),
        "failed": {str(photos[position]): str(error) for position, error in failures.items()},
    }
    return Outcome(figures, lines)
