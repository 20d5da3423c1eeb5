"""Photos that are dark, turned, blurred or no face at all, with dlib's real weights."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import mlff
from benchmarks.photos import SPOILED
from mlff.faces.alignment import TEMPLATE, Similarity
from mlff.faces.quality import assess, pair_quality
from mlff.models.pretrained.dlib import CALIBRATION

PUT_RIGHT = "a tenth as bright", "tilted 30°", "tilted 45°", "sideways", "upside down"
MILD = "blurred by 1.5 px", "shrunk to 100 px", "shrunk to 112 px"


def accepted(model, first, second):
    """Whether `verify` would match each pair."""

    def match(a, b):
        quality = pair_quality(a.quality, b.quality)
        return a.template @ b.template > model.calibration.threshold(quality=quality)

    return np.array([[bool(a and b and match(a, b)) for b in second] for a in first])


def subjects(model, images):
    found = {x.image: x for x in model.faces_of_each(images, wanted="subject")[0]}
    return [found.get(position) for position in range(len(images))]


@pytest.fixture(scope="module")
def lfw_photos(data, dlib):
    paths = sorted(data.glob("lfw-photos/photos/*/*"))
    names, images = np.array([x.parent.name for x in paths]), [Image.open(x).copy() for x in paths]
    return images, names[:, None] == names, subjects(dlib, images)


@pytest.mark.parametrize("how", list(SPOILED)[1:])
def test_spoiled_lfw_photos(dlib, lfw_photos, how):
    images, same, clean = lfw_photos
    spoiled, others = (
        subjects(dlib, list(map(SPOILED[how], images))),
        same & ~np.eye(120, dtype=bool),
    )
    assert accepted(dlib, spoiled, spoiled)[~same].mean() <= 3 * dlib.calibration.far
    own, usual = (accepted(dlib, x, clean)[others].mean() for x in (spoiled, clean))
    assert own >= (usual - 0.05 if how in PUT_RIGHT else 0.8 if how in MILD else 0)


@pytest.mark.thorough
def test_a_model_of_our_own_keeps_its_rate_on_lfw(data, detector, lfw_photos, tmp_path):
    images, same, _ = lfw_photos
    faces = mlff.open_faces(data / "lfw/faces")
    faces = faces.take(~faces.is_of({x.name for x in (data / "lfw-photos/photos").iterdir()}))
    counts, places = np.bincount(faces.labels), faces.shuffled_places(np.random.default_rng(0))
    mlff.train(
        faces.take((counts[faces.labels] >= 15) & (places < 15)).compact(),
        tmp_path,
        epochs=8,
        holdout=0,
    )
    model = mlff.load(tmp_path)
    mlff.calibrate(model, faces.take(np.flatnonzero(counts[faces.labels] == 1)[:1000]).compact())
    for how in (
        *PUT_RIGHT[:1],
        "upside down",
        "blurred by 3 px",
        "blurred by 5 px",
        "shrunk to 40 px",
    ):
        spoiled = subjects(model, list(map(SPOILED[how], images)))
        assert accepted(model, spoiled, spoiled)[~same].mean() <= 3e-3, how


def test_a_poor_face_is_refused_with_the_reason(
    cli, dlib, dlib_file, detector, portraits, tmp_path
):
    (photo, other, _), (stranger, *_), *_ = portraits.values()
    SPOILED["blurred by 5 px"](Image.open(photo)).save(blurred := tmp_path / "blurred.png")
    with pytest.raises(mlff.PoorFaceError, match=r"blurred\.png: the face is too blurred or small"):
        dlib.embed(blurred)
    cli("verify", dlib_file, blurred, photo, fails="too blurred")
    gallery = mlff.Gallery(tmp_path / "a.db", dlib)
    assert gallery.enroll("Ann", [blurred, other]) == 1
    (found,) = gallery.identify_faces(blurred, closed=True)
    assert (found.person, found.label) == (None, "too poor")
    assert list(cli("identify", dlib_file, gallery.path, blurred, stranger)["failed"]) == [
        str(blurred)
    ]


def test_a_given_crop_is_always_embedded_but_matches_no_stranger(dlib, portraits, tmp_path):
    crops = [dlib.detector.align(mlff.read_image(x[0])) for x in list(portraits.values())[:2]]
    blurred = [Image.fromarray(x).filter(ImageFilter.GaussianBlur(8)) for x in crops]
    noise = np.random.default_rng(0).integers(256, size=(2, 112, 112, 3), dtype=np.uint8)
    for number, pair in enumerate([blurred, noise, [x // 60 for x in crops]]):
        result = mlff.verify(dlib, *pair, aligned=True)
        assert result.similarity > dlib.calibration.threshold() and not result.match
        gallery = mlff.Gallery(tmp_path / f"{number}.db", dlib)
        gallery.add(["Ann"], dlib.embed(pair[0], aligned=True))  # as an old gallery has it
        assert gallery.identify(pair[1], aligned=True)[0].person is None


def test_an_image_of_a_crops_size_is_a_crop_only_if_it_looks_like_one(dlib, portraits, data):
    photos = [x[0] for x in portraits.values()]
    small = [Image.open(x).resize((112, 112)) for x in photos]
    assert (dlib.embed(small) * dlib.embed(photos)).sum(1).min() > 0.97
    crops = [mlff.read_image(x) for x in sorted(data.glob("lfw/faces/Ab*/*"))[:30]]
    expected = dlib.embed(crops, aligned=True)
    # One of these is cut so badly that it is aligned again.
    assert (dlib.embed(crops) == expected).all(1).sum() == 29
    turned = dlib.embed([x[::-1, ::-1] for x in crops])
    assert np.median((turned * expected).sum(1)) > 0.98


def test_crops_need_no_detector(dlib_file, data, portraits, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cv2", None)
    model, crops = mlff.load(dlib_file), sorted(data.glob("lfw/faces/Ab*/*"))[:30]
    np.testing.assert_array_equal(model.embed(crops), model.embed(crops, aligned=True))
    whole = [Image.open(x[0]).resize((112, 112)) for x in list(portraits.values())[:2]]
    assert not mlff.verify(model, *whole).match and "They cannot be checked" in caplog.text


def test_things_that_are_no_face(dlib):
    samples = pytest.importorskip("skimage.data")
    assert len(dlib.faces(samples.astronaut())) == 1
    for image in samples.hubble_deep_field(), samples.stereo_motorcycle()[0], samples.chelsea():
        assert dlib.faces(image) == []


def test_refused_pairs_count_as_errors(dlib, portraits, tmp_path):
    pytest.importorskip("sklearn")
    people = list(portraits.values())[:12]
    rows = [
        f"{x[0]},{y[1]},{int(x is y)}" for i, x in enumerate(people) for y in (x, people[i - 1])
    ]
    Image.open(people[0][2]).filter(ImageFilter.GaussianBlur(8)).save(tmp_path / "blurred.png")
    results = []
    for extra in [], [f"{people[0][0]},{tmp_path / 'blurred.png'},1"]:
        (tmp_path / "pairs.csv").write_text("\n".join(rows + extra))
        results.append(mlff.evaluate(dlib, tmp_path, pairs=tmp_path / "pairs.csv").verification)
    assert (results[1].pairs, results[1].refused_pairs) == (25, 1)
    assert results[1].accuracy == pytest.approx(results[0].accuracy * 24 / 25)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(1, 1e6))
def test_thresholds_rise_as_quality_falls(first, second, comparisons):
    low, high = sorted((first, second))
    assert low - 1e-9 <= pair_quality(low, high) <= high + 1e-9
    levels = [CALIBRATION.threshold(comparisons, x) for x in (1, high, low)]
    assert levels == sorted(levels) and levels[-1] < 1
    as_poor = replace(CALIBRATION, quality=low)
    assert as_poor.threshold(comparisons, low) == levels[0]


@given(st.integers(0, 2**32), st.integers(0, 255), st.integers(0, 255))
def test_quality_is_a_share(seed, low, spread):
    crop = (low + np.random.default_rng(seed).integers(spread + 1, size=(112, 112, 3))).clip(0, 255)
    assert 0 <= assess(crop.astype(np.uint8)).value < 0.25, "noise and flat images are unusable"


@given(st.floats(0.05, 20), st.floats(-3.1, 3.1), st.complex_numbers(max_magnitude=1000))
def test_a_similarity_is_recovered(scale, angle, shift):
    truth = Similarity(scale * np.exp(1j * angle), shift)
    fitted = Similarity.fit(truth(TEMPLATE), TEMPLATE)
    np.testing.assert_allclose(fitted.inverse()(TEMPLATE), truth(TEMPLATE), atol=1e-6)
