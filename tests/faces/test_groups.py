"""Photos with several faces: finding, enrolling, naming, drawing and sorting them."""

import copy
import csv
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mlff
from benchmarks import photos as figures
from mlff.recognition import grouping

from .support import in_a_row, random_templates


@pytest.fixture
def trio(portraits, tmp_path):
    """Three people's photos, and a fourth photo with the last of each, side by side."""
    # No pair of their photos is near the threshold.
    people = [portraits[x] for x in ("Angelo_Reyes", "Cherie_Blair", "Daisy_Fuentes")]
    Image.fromarray(in_a_row(*(x[2] for x in people))).save(tmp_path / "group.png")
    return *people, tmp_path / "group.png"


@pytest.mark.parametrize("turns", range(4))
def test_every_face_whichever_way_up(dlib, portraits, turns):
    photos = [x[0] for x in list(portraits.values())[:6]]
    faces = dlib.faces(np.rot90(np.vstack([in_a_row(*photos[:3]), in_a_row(*photos[3:])]), turns))
    scores = np.stack([x.template for x in faces]) @ dlib.embed(photos).T
    assert sorted(scores.argmax(1)) == list(range(6)) and scores.max(1).min() > 0.98
    for face in faces:
        assert (face.box[:2] < face.landmarks.min(0)).all() and (
            face.landmarks.max(0) < face.box[2:]
        ).all()


def test_small_faces_in_a_large_photo(dlib, portraits):
    photos, scene = (
        [x[0] for x in list(portraits.values())[:6]],
        Image.new("RGB", (6000, 4000), "grey"),
    )
    corners = [(100, 100), (2100, 2150), (3000, 2000), (5800, 3800), (4300, 900), (1000, 3000)]
    for photo, corner in zip(photos, corners, strict=True):
        scene.paste(Image.open(photo).resize((140, 140)), corner)  # the face has about 60 pixels
    faces = dlib.faces(scene)
    nearest = (np.stack([x.template for x in faces]) @ dlib.embed(photos).T).argmax(1)
    assert sorted(nearest) == list(range(6)) and nearest[0] == 2
    np.testing.assert_allclose([x.box[:2] for x in faces], np.array(corners)[nearest] + 40, atol=15)
    assert dlib.embed(scene)[0] @ faces[0].template > 0.9999


def test_enrolling_never_guesses(cli, dlib, dlib_file, detector, trio, portraits, tmp_path):
    ann, _, cy, group = trio
    gallery = mlff.Gallery(tmp_path / "a.db", dlib)
    with pytest.raises(mlff.AmbiguousFaceError, match=r"group\.png: it has 3 faces"):
        gallery.enroll("Ann", group)
    assert gallery.enroll("Ann", [group, ann[0]]) == 2
    gallery.enroll("Cy", cy[:2])
    assert gallery.enroll("cy", group) == 1, "by the photos that are enrolled"
    row = sorted(dlib.faces(group), key=lambda face: face.box)
    best = [x.candidates[0] for x in gallery.match(np.stack([face.template for face in row]))]
    assert [name for name, score in best if score > 0.9999] == ["Ann", "Cy"] and best[1][1] < 0.95
    absent = portraits["Carlos_Vives"][0]
    result = cli("enroll", dlib_file, gallery.path, "--add", "Di", group, absent)
    assert result["added"] == 1 and "none of them match" in result["left_out"][str(group)]


def test_identify_names_each_face_and_draws(cli, dlib_file, detector, trio, tmp_path):
    ann, bo, _, group = trio
    gallery, out = tmp_path / "a.db", tmp_path / "drawn"
    cli("enroll", dlib_file, gallery, "--add", "Ann", *ann[:2])
    cli("enroll", dlib_file, gallery, "--add", "Bo", *bo[:2])

    def names(*options):
        found = cli("identify", dlib_file, gallery, group, *options)["photos"][str(group)]
        assert found["person"] == found["faces"][0]["person"]
        return [x["person"] for x in sorted(found["faces"], key=lambda x: x["box"])], found

    assert names("--draw", out)[0] == names("--draw", out)[0] == ["Ann", "Bo", None]
    assert None not in names("--closed")[0]
    found, subject = names("--threshold", 0.9999)
    assert (found, subject["threshold"]) == ([None] * 3, 0.9999)
    text = cli("identify", dlib_file, gallery, group, text=True).splitlines()
    assert (
        len(text) == 3
        and all("; threshold 0.9" in line for line in text)
        and ": Bo  (Bo 0.9" in text[0]
    )
    left, top, _, bottom = map(int, subject["faces"][0]["box"])
    red, green, _ = mlff.read_image(out / "group.jpg")[(top + bottom) // 2, left + 1].tolist()
    assert green > red + 40 and not (out / "group.jpg").stat().st_mode & 0o077
    shutil.copy(ann[0], tmp_path / "ann.jpg")
    cli(
        "identify",
        dlib_file,
        gallery,
        tmp_path / "ann.jpg",
        "--draw",
        tmp_path,
        fails="not an MLFF drawing",
    )
    cli("identify", dlib_file, gallery, group, "--threshold", 60, fails="from -1 to 1")


def test_removing_one_photo(cli, dlib, dlib_file, detector, trio, tmp_path):
    ann, bo, cy, group = trio
    gallery = mlff.Gallery(tmp_path / "a.db", dlib)
    gallery.enroll("Ann", [*ann[:2], group])
    gallery.enroll("Bo", [bo[0], group])
    gallery.add(["Cy"], template := dlib.embed(cy[0]))  # without a digest, as version 1 has it
    removed = cli("enroll", dlib_file, gallery.path, "--remove-photo", group)
    assert removed == {"removed": 2, "people": {"Ann": 1, "Bo": 1}}
    assert gallery.remove_photo(cy[0]) == {"Cy": 1} and gallery.people() == {"Ann": 2, "Bo": 1}
    assert template.tobytes() not in gallery.path.read_bytes()
    assert gallery.identify(cy[0])[0].person is None
    cli("enroll", dlib_file, gallery.path, "--remove-photo", cy[0], fails="no face of")


def test_enrolled_people_calibrate_a_model(cli, run, model, people, strangers, tmp_path):
    gallery, photo = tmp_path / "a.db", min(strangers.glob("*/*"))
    renamed = shutil.copytree(people, tmp_path / "renamed")
    for index, folder in enumerate(sorted(renamed.iterdir())):
        folder.rename(renamed / f"someone {index}")
    for folder in sorted(strangers.iterdir())[:9]:
        shutil.copytree(folder, renamed / folder.name)
    cli("enroll", run, gallery, "--people", renamed)
    assert cli("identify", run, gallery, photo)["photos"][str(photo)]["threshold"] is None
    cli("calibrate", run, gallery, fails="found 9")
    cli("enroll", run, gallery, "--people", strangers)
    unasked = cli("identify", run, gallery, photo)["photos"][str(photo)]
    assert unasked["person"] == photo.parent.name and "from 20 enrolled people" in cli.messages
    assert cli("calibrate", run, gallery)["people"] == 20
    kept = cli("identify", run, gallery, photo)["photos"][str(photo)]
    assert kept["threshold"] == pytest.approx(unasked["threshold"])


def test_from_a_heap_of_photos_to_a_gallery(cli, dlib_file, detector, trio, tmp_path):
    pytest.importorskip("sklearn")
    *people, group = trio
    (heap := tmp_path / "heap").mkdir()
    for index, photo in enumerate([*(x for photos in people for x in photos[:2]), group]):
        shutil.copy(photo, heap / f"={index}{photo.suffix}")
    (heap / "broken.jpg").touch()
    result = cli("cluster", dlib_file, heap, "--out", out := tmp_path / "sorted")
    assert list(map(len, result["people"].values())) == [3, 3, 3] and len(result["failed"]) == 1
    assert Image.open(out / "person-1.jpg").size == (336, 112) and not out.stat().st_mode & 0o077
    rows = list(csv.reader((out / "faces.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 10 and not any(cell.startswith("=") for row in rows for cell in row)
    cli("cluster", dlib_file, heap, "--out", out, fails="holds files already")

    names, gallery = out / "people.csv", tmp_path / "a.db"
    cli("enroll", dlib_file, gallery, "--people", names, fails="type some into the list")
    names.write_text("folder,faces,name\nperson-1,3,Lee, Ann\n")
    cli("enroll", dlib_file, gallery, "--people", names, fails="in quotes")
    names.write_text(
        "Mine\r\nFolder;Faces;Name\r\nperson-1;3;Zoë Lee\r\n\r\nperson-2;3;\r\nperson-3;3;Cy\r\n",
        "utf-16",
    )
    assert cli("enroll", dlib_file, gallery, "--people", names) == {"added": 6}
    found = cli("identify", dlib_file, gallery, group)["photos"][str(group)]["faces"]
    assert [x["person"] for x in sorted(found, key=lambda x: x["box"])] == ["Zoë Lee", None, "Cy"]


@given(st.integers(0, 1000), st.sampled_from([16, 40, 3000]), st.integers(1, 30))
def test_grouping_in_blocks_finds_clear_groups(seed, block, people):
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(seed)
    truth = rng.zipf(1.5, 200) % people
    templates = random_templates(people, seed=seed)[truth] + 0.5 * random_templates(
        200, seed=seed + 1
    )
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "BLOCK", block)
        labels = grouping.group(templates, np.zeros(200), 0.5)
    assert ((labels[:, None] == labels) == (truth[:, None] == truth)).all()


def test_a_face_between_a_persons_photos_is_named(dlib, tmp_path):
    """It is 0.925 from each of the two, and 0.955 from their centre."""
    axes, gallery = np.eye(128, dtype=np.float32), mlff.Gallery(tmp_path / "gallery.db", dlib)
    along = 0.925 / 0.955
    gallery.add(["Ada"] * 2, along * axes[0] + (1 - along**2) ** 0.5 * axes[[1, 1]] * [[1], [-1]])
    (found,) = gallery.match(0.955 * axes[:1] + (1 - 0.955**2) ** 0.5 * axes[2])
    assert found.person == "Ada" and found.candidates[0][1] == pytest.approx(0.925)
    assert found.threshold == pytest.approx(dlib.calibration.threshold(2) - 0.75 * 0.03)


def test_lfw_gallery(data, dlib_file, detector):
    gallery = figures.gallery(data, figures.Ours(dlib_file))
    assert gallery["named"] >= 0.93 and not gallery["misnamed"] and gallery["strangers named"] <= 2


@pytest.mark.thorough
def test_lfw_clusters_and_pairs(data, dlib_file, detector):
    pytest.importorskip("sklearn")
    ours = figures.Ours(dlib_file)
    clusters = figures.clusters(data, ours)
    assert clusters["precision"] >= 0.98 and clusters["recall"] >= 0.9
    pairs = figures.pairs(data, ours)
    assert pairs["accuracy"] >= 0.99 and pairs["refused photos"] <= 3


def test_a_smaller_face_is_enrolled_if_it_is_the_persons(dlib, trio, tmp_path, caplog):
    ann, bo, cy, _ = trio
    scene = Image.new("RGB", (500, 250))
    scene.paste(Image.open(bo[0]), (125, 0))
    scene.paste(Image.open(ann[2]).resize((125, 125)), (0, 60))
    gallery = mlff.Gallery(tmp_path / "a.db", dlib)
    assert gallery.enroll("Ann", [*ann[:2], scene]) == 3 and "like no other" not in caplog.text
    assert gallery.identify(bo[1])[0].person is None
    assert gallery.enroll("Ann", cy[0]) == 1 and "like no other photo of Ann" in caplog.text


def test_a_photo_and_its_crop_are_one_photo(dlib, trio, tmp_path):
    ann, gallery = trio[0], mlff.Gallery(tmp_path / "a.db", dlib)
    crops = [dlib.detector.align(mlff.read_image(photo)) for photo in ann]
    gallery.enroll("Ann", [crops[0], ann[1], ann[2]])
    assert gallery.enroll("Ann", [ann[0], crops[1]]) == 0
    assert gallery.remove_photo(ann[0]) == gallery.remove_photo(crops[1]) == {"Ann": 1}
    gallery.enroll("Anne", ann[2])
    assert gallery.identify(ann[2], closed=True)[0].person is None, "either name is as near"


def test_a_gallery_notices_a_threshold_that_is_too_low_for_its_people(dlib, data, tmp_path, caplog):
    photos = [next(data.glob(f"ub-kinface/01/{number}.*")) for number in range(1, 61)]
    gallery = mlff.Gallery(tmp_path / "a.db", copy.copy(dlib))
    gallery.enroll_each([f"child {number}" for number in range(20)], photos[:20])
    assert not any(x.person for x in gallery.identify_each(photos[20:])[0])
    assert "taking a higher one from them" in caplog.text
    unchecked = gallery.identify_each(photos[20:], threshold=dlib.calibration.threshold(20))[0]
    assert sum(x.person is not None for x in unchecked) >= 5


def test_our_own_output_is_no_input(cli, dlib_file, detector, trio, tmp_path):
    pytest.importorskip("sklearn")
    for folder, photo in zip("ab", trio[0], strict=False):
        (tmp_path / "heap" / folder).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "heap" / folder / "1.jpg")
    heap, gallery = tmp_path / "heap", tmp_path / "a.db"
    cli("enroll", dlib_file, gallery, "--add", "Ann", trio[0][2])
    for photos in heap / "a", heap / "b", heap:
        cli("identify", dlib_file, gallery, photos, "--draw", heap / "drawn")
    assert sorted(x.name for x in heap.glob("drawn/*.jpg")) == ["1-2.jpg", "1.jpg"]
    for out in "first", "second":
        assert list(
            map(len, cli("cluster", dlib_file, heap, "--out", heap / out)["people"].values())
        ) == [2]
