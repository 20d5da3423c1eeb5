"""Folders, lists, RecordIO and pair files."""

import contextlib
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlff
from mlff.data.faces import Arrays, Faces
from mlff.data.pairs import draw_pairs, read_bin_pairs, read_lfw_pairs
from mlff.data.sources import keep_people

from .support import MAGIC, encoded, write_recordio

PICTURES = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
IMAGES = [encoded(picture) for picture in PICTURES]


def names(faces):
    return [faces.people[label] for label in faces.labels]


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(IMAGES[0])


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


def respelled(lines, separator):
    """The table as different programs and people save it."""
    text = "\n".join(separator.join(line) for line in lines)
    yield text
    yield "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    yield "My export\n\n" + text.replace("\n", f"\n\n{separator * 2}\n") + "\n"
    yield "\n".join(separator.join(f'"{x}"' for x in line) for line in lines)
    yield "\n".join(f"{separator} ".join(line) + separator for line in lines)


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("header", [[], [["Path", "Label"]]])
def test_lists(tmp_path, separator, header):
    touch(tmp_path, "a/1 x.png", "2.png", "3.png")
    for text in respelled(
        [*header, ["a/1 x.png", "1"], ["2.png", "900"], ["3.png", "5"]], separator
    ):
        (tmp_path / "list.csv").write_text(text)
        faces = mlff.open_faces(tmp_path / "list.csv")
        assert (names(faces), len(faces.people)) == (["1", "900", "5"], 3), text
        np.testing.assert_array_equal(faces.read(0), PICTURES[0])


def test_list_with_other_columns(tmp_path):
    (tmp_path / "list.csv").write_text("age,Person,file\n30,Ann Lee,a\\1.png\n,Bo,2.png\n")
    faces = mlff.open_faces(tmp_path / "list.csv")
    assert (names(faces), faces.store.paths[0]) == (["Ann Lee", "Bo"], tmp_path / "a/1.png")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.png,a\n2.png\n3.png,b", "line 2: got '2.png', expected an image's path and a label"),
        ("1.png,a,b", "a header that calls one column 'label'"),
        ("path,label,age\n1.png,,30", "line 2"),
        ("1.png,a\n1.png,b", "the label that this image has above"),
        ("1.png,Ann\n2.png,ann", "may be one person"),
        ("", "found no line"),
    ],
)
def test_ambiguous_lists(tmp_path, text, cause):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(mlff.MlffError, match=cause):
        mlff.open_faces(tmp_path / "list.csv")


def test_people_files(tmp_path):
    faces = Faces.named(Arrays(PICTURES), ["Ann_Lee", "Bo", "Cy", "Bo"])
    (tmp_path / "people.txt").write_bytes(b"2\r\nann lee\t1\r\n\r\nBo\t2\r\n")
    assert names(keep_people(faces, tmp_path / "people.txt")) == ["Ann_Lee", "Bo", "Bo"]
    (tmp_path / "people.txt").write_text("Bo\nDee\n")
    with pytest.raises(mlff.MlffError, match="line 2: got 'Dee'"):
        keep_people(faces, tmp_path / "people.txt")


def test_count_in_a_people_file_is_no_name(tmp_path):
    faces = Faces.named(Arrays(PICTURES), ["1", "2", "7", "8"])
    (tmp_path / "people.txt").write_text("2\n7\t1\n8\t1\n")
    assert keep_people(faces, tmp_path / "people.txt").people == ["7", "8"]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.floats(0, 0.99), st.integers(0, 9))
def test_split(counts, share, seed):
    faces = Faces.named(
        None, np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    )
    training, held_out = faces.split(share, seed)
    assert sorted([*training.items, *held_out.items]) == list(range(len(faces)))
    assert np.bincount(held_out.labels, minlength=len(counts)).tolist() == [
        int(n * share + 1e-9) for n in counts
    ]


def test_split_holds_out_5000_at_most():
    assert len(Faces.named(None, np.arange(40_000) % 100).split(0.25, 0)[1]) == 5000


PLAIN = {key: (label, IMAGES[key]) for key, label in enumerate([1, 5, 900, 5])}
WITH_HEADER = {key + 1: ([label, 7], body) for key, (label, body) in PLAIN.items()}
WITH_HEADER |= {5: ([1, 2], b""), 0: ([5, 6], b"")}


@pytest.mark.parametrize("records", [PLAIN, WITH_HEADER])
def test_recordio(tmp_path, records):
    faces = mlff.open_faces(write_recordio(tmp_path, records))
    assert (names(faces), faces.aligned) == (["1", "5", "900", "5"], True)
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


@pytest.mark.parametrize("separator", ",;\t ")
def test_pair_files(tmp_path, separator):
    touch(tmp_path, "Al/Al_0001.jpg", "Al/Al_0002.png", "Bo/Bo_0001.jpg")
    lines = [
        ["2", "1"],
        ["Al", "1", "2"],
        ["al", "1", "Bo", "1"],
        ["Al", "2", "1"],
        ["Bo", "1", "Al", "2"],
    ]
    for text in respelled(lines, separator):
        (tmp_path / "pairs.txt").write_text(text)
        pairs = read_lfw_pairs(tmp_path / "pairs.txt", tmp_path)
        found = [x.tolist() for x in (pairs.first, pairs.second, pairs.same, pairs.folds)]
        assert found == [[0, 0, 1, 2], [1, 2, 0, 1], [True, False, True, False], [0, 0, 1, 1]], text
    for text, cause in (
        ("10 300\nAl 1 2", "counts that fit"),
        ("Al 1 3", "no Al_0003"),
        ("Cy 1 2", "who has a folder"),
    ):
        (tmp_path / "pairs.txt").write_text(text)
        with pytest.raises(mlff.MlffError, match=cause):
            read_lfw_pairs(tmp_path / "pairs.txt", tmp_path)


@given(st.lists(st.integers(0, 5), max_size=30))
def test_drawn_pairs_are_balanced(labels):
    pairs = draw_pairs(Faces.named(None, [0, 0, 1, *labels]))
    assert pairs.same.mean() == 0.5
    assert (pairs.first != pairs.second).all()


def test_real_files(data):
    lfw = data / "lfw"
    pairs = read_lfw_pairs(lfw / "pairs.txt", lfw / "faces")
    assert np.bincount(pairs.folds, pairs.same).tolist() == [300] * 10
    assert (
        len(keep_people(mlff.open_faces(lfw / "faces"), lfw / "peopleDevTrain.txt").people) == 4038
    )
    images = read_bin_pairs(data / "small_lfw.bin").images
    assert [mlff.read_image(image).shape for image in images] == [(112, 112, 3)] * 20
    assert np.bincount(mlff.open_faces(data / "orl").labels).tolist() == [10] * 40
