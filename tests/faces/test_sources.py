"""Folders, splits, RecordIO and .bin files."""

import contextlib
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlff
from mlff.data.bin_pairs import read_bin_pairs
from mlff.data.content import file_digest
from mlff.data.faces import Faces
from mlff.data.pair_lists import read_pairs
from mlff.data.pairs import draw_pairs
from mlff.data.people import keep_people

from .support import IMAGES, MAGIC, PICTURES, names, touch, write_recordio


def test_folder_passes_over_clutter(tmp_path):
    touch(
        tmp_path,
        "张三/é 1.JPG",
        "张三/trip/no suffix",
        "bo/1.dat",
        "bo/._1.jpg",
        "__MACOSX/bo/1.jpg",
        "bo/Thumbs.db",
    )
    (tmp_path / "bo/notes.txt").write_text("notes")
    (tmp_path / "bo/loop").symlink_to(tmp_path)
    (tmp_path / "nobody").mkdir()
    assert names(mlff.open_faces(tmp_path)) == ["bo", "张三", "张三"]


def test_links_that_lead_nowhere_are_named_and_passed_over(tmp_path, caplog):
    touch(tmp_path, "al/1.png", "bo/1.png")
    for link in tmp_path / "al/itself", tmp_path / "bo/2.png", tmp_path / "cy":
        link.symlink_to(link.name)
    assert names(mlff.open_faces(tmp_path)) == ["al", "bo"]
    assert all(name in caplog.text for name in ("al/itself", "bo/2.png", "cy: passed over"))


@pytest.mark.parametrize("parts", [("train", "test"), ("Training", "val"), ("dev", "eval")])
def test_parts_of_a_data_set_are_not_people(tmp_path, parts):
    touch(tmp_path, *(f"{part}/{person}/1.png" for part in parts for person in ("al", "bo")))
    with pytest.raises(mlff.MlffError, match="would be taken for people"):
        mlff.open_faces(tmp_path)
    assert names(mlff.open_faces(tmp_path / parts[0])) == ["al", "bo"]


def test_people_may_have_sub_folders_and_any_name(tmp_path):
    touch(tmp_path, "Val/2020/1.png", "Val/2021/1.png", "Bo/2020/1.png")
    assert names(mlff.open_faces(tmp_path)) == ["Bo", "Val", "Val"]


def test_opening_reads_no_photo(tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"{i % 50}/{i}.jpg {i % 50}\n" for i in range(999)))
    assert names(mlff.open_faces(tmp_path / "list.txt")) == [str(i % 50) for i in range(999)]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.floats(0, 0.99), st.integers(0, 9))
def test_split(counts, share, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    faces = Faces.named(None, labels)
    held = faces.held_out(share, seed, np.arange(1, len(labels) + 1))
    assert np.bincount(labels[held], minlength=len(counts)).tolist() == [
        int(n * share + 1e-9) for n in counts
    ]
    assert (held == faces.held_out(share, seed, None)).all(), "digests matter only for copies"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 25)), min_size=1), st.integers(0, 9))
def test_copies_stay_on_one_side(photos, seed):
    labels, digests = np.array(photos).T
    held = Faces.named(None, labels).held_out(0.5, seed, digests)
    assert not set(digests[held]) & set(digests[~held])
    assert set(labels[~held]) == set(labels)


def test_split_holds_out_5000_at_most():
    faces = Faces.named(None, np.arange(40_000) % 100)
    each = np.bincount(faces.labels, faces.held_out(0.25, 0, None))
    assert each.sum() == 5000 and each.min() > 0 and each.max() <= 100


PLAIN = {key: (label, IMAGES[key]) for key, label in enumerate([1, 5, 900, 5])}
WITH_HEADER = {key + 1: ([label, 7], body) for key, (label, body) in PLAIN.items()}
WITH_HEADER |= {5: ([1, 2], b""), 0: ([5, 6], b"")}


@pytest.mark.parametrize("records", [PLAIN, WITH_HEADER])
def test_recordio(tmp_path, records):
    faces = mlff.open_faces(write_recordio(tmp_path, records))
    assert (names(faces), faces.aligned) == (["1", "5", "900", "5"], True)
    assert faces.digests().tolist() == list(map(file_digest, IMAGES))
    np.testing.assert_array_equal(
        [photo.read() for photo in pickle.loads(pickle.dumps(faces)).photos()], PICTURES
    )


def test_recordio_in_parts(tmp_path):
    body = b"abcd" + MAGIC + b"efgh" + MAGIC + b"i"
    assert mlff.open_faces(write_recordio(tmp_path, {0: (3, body)})).store.record(0) == (3, body)


damage = st.tuples(st.integers(0, 10**4), st.integers(0, 40), st.binary(max_size=9))


def damaged(data, changes):
    for at, cut, insert in changes:
        at %= len(data) + 1
        data = data[:at] + insert + data[at + (len(insert) if cut % 2 else cut * 9) :]
    return data


@given(st.sampled_from(["train.rec", "train.idx"]), st.lists(damage, min_size=1, max_size=3))
@settings(max_examples=int(os.environ.get("MLFF_FUZZ", 300)))
def test_damaged_recordio_gives_errors_that_name_it(tmp_path, name, changes):
    file = write_recordio(tmp_path, WITH_HEADER) / name
    file.write_bytes(damaged(file.read_bytes(), changes))
    try:
        assert all(photo.read().shape[2] == 3 for photo in mlff.open_faces(tmp_path).photos())
    except mlff.MlffError as error:
        assert str(tmp_path / "train.") in str(error)


BINS = [
    pickle.dumps((images, flags), protocol)
    for protocol in (2, 4, 5)
    for images in (IMAGES, [np.frombuffer(x, np.uint8).reshape(-1, 1).copy() for x in IMAGES])
    for flags in ([True, False], np.array([True, False]), [np.True_, np.False_], np.array([1, 0]))
]


@pytest.mark.parametrize("content", BINS, ids=range(len(BINS)))
def test_bin_files(tmp_path, content):
    (tmp_path / "a.bin").write_bytes(content)
    pairs = read_bin_pairs(tmp_path / "a.bin")
    assert (pairs.images, pairs.same.tolist(), pairs.second.tolist()) == (
        IMAGES,
        [True, False],
        [1, 3],
    )


def test_bin_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.bin").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(mlff.MlffError, match="may hold only arrays"):
        read_bin_pairs(tmp_path / "a.bin")
    assert not (tmp_path / "ran").exists()


@given(st.sampled_from(BINS), st.lists(damage, min_size=1, max_size=3))
@settings(max_examples=int(os.environ.get("MLFF_FUZZ", 300)))
def test_damaged_bin_gives_errors_that_name_it(tmp_path, content, changes):
    (tmp_path / "a.bin").write_bytes(damaged(content, changes))
    with contextlib.suppress(mlff.ImageError):
        try:
            assert len(read_bin_pairs(tmp_path / "a.bin").images) <= 4
        except mlff.MlffError as error:
            assert "a.bin" in str(error)


@given(st.lists(st.integers(0, 5), max_size=30))
def test_drawn_pairs_are_balanced(labels):
    pairs = draw_pairs(Faces.named(None, [0, 0, 1, *labels]))
    assert pairs.same.mean() == 0.5
    assert (pairs.first != pairs.second).all()


def test_real_files(data):
    lfw = data / "lfw"
    pairs = read_pairs(lfw / "pairs.txt", lfw / "faces")
    assert np.bincount(pairs.folds, pairs.same).tolist() == [300] * 10
    assert (
        len(keep_people(mlff.open_faces(lfw / "faces"), lfw / "peopleDevTrain.txt").people) == 4038
    )
    images = read_bin_pairs(data / "small_lfw.bin").images
    assert [mlff.read_image(image).shape for image in images] == [(112, 112, 3)] * 20
    assert np.bincount(mlff.open_faces(data / "orl").labels).tolist() == [10] * 40
