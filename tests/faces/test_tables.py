"""Text files as people and programs save them: lists of photos, of people, of pairs and of kin."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlff
from mlff.data.faces import Arrays, Faces
from mlff.data.pair_lists import read_pairs
from mlff.data.people import keep_people
from mlff.kinship.lists import read_list

from .support import PICTURES, flags, names, touch

SEPARATORS = ",;\t |"


def respelled(lines, separator, title="My export"):
    """The table's bytes, as different programs and people save it."""
    text = "\n".join(separator.join(line) for line in lines)
    windows = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    yield from (windows.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be"))
    for variant in (
        text,
        text.replace("\n", "\r"),
        f"{title}\n\n" + text.replace("\n", f"\n\n{separator * 2}\n") + "\n",
        text.replace("\n", '\n# a "remark, or two\n'),
        "\n".join(separator.join(f'"{x}"' for x in line) for line in lines),
        "\n".join(f"{separator} ".join(line) + separator for line in lines),
        f"sep={separator}\n{text}" if separator != " " else text,
    ):
        yield variant.encode()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "list.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return tmp_path / "list.csv"

    return save


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("header", [[], [["Path", "Label"]]])
def test_variants_of_a_list(tmp_path, saved, separator, header):
    touch(tmp_path, "a/1 é.png", "2.png", "3.png")
    for content in respelled(
        [*header, ["a/1 é.png", "1"], ["2.png", "900"], ["3.png", "5"]], separator
    ):
        faces = mlff.open_faces(saved(content))
        assert (names(faces), len(faces.people)) == (["1", "900", "5"], 3), content
        np.testing.assert_array_equal(faces.read(0), PICTURES[0])


POINTS = " ".join(f"{x}.5" for x in range(10))


@pytest.mark.parametrize(
    ("header", "row", "people"),
    [
        ("", "{path} {label} 3{i}", "001"),
        ("", "{path},{label},3{i}", "001"),
        ("", "{path}\t{label} 3{i}", "001"),
        ("", "{path} {label} " + POINTS, "001"),
        ("", "{path} {label} train", "001"),
        ("", "1\t{path}\t{label}", "001"),
        ("", "0 {path} {label} 1 2 3 4", "001"),
        ("", "{i}\t{label}.000000\t{path}", "001"),
        ("", "{i} {label} {path}", "001"),
        ("", "{label} {path}", "001"),
        ("", "{path}", "aab"),
        ("path", "{path}", "aab"),
        ("", "{path},{name},3{i}", "AAB"),
        ("id,path,person_name", "{i},{path},{name}", "AAB"),
        ("path,name,class", "{path},{i}.jpg,{name}", "AAB"),
        ("path,label,name", "{path},{label},{name}", "AAB"),
        ("id,path,age", "{label},{path},3{i}", "001"),
        ("age,PersonID,file", ",{name},{path}", "AAB"),
        ("# path age person", "{path} 3{i} {name}", "AAB"),
        ("path,notes,label", '{path},"two\nlines, quoted",{name}', "AAB"),
        ("fichier;personne", "{path};{name}", "AAB"),
    ],
)
def test_columns(tmp_path, saved, header, row, people):
    paths = ["a/0.jpg", "a/1.jpg", "b/2.jpg"]
    rows = [row.format(i=i, path=x, label=i // 2, name="AAB"[i]) for i, x in enumerate(paths)]
    faces = mlff.open_faces(saved("\n".join([header, *rows])))
    assert (names(faces), faces.store.paths) == (list(people), [tmp_path / x for x in paths])


@pytest.mark.parametrize("text", ["a\\1.jpg Ann Lee\nb/1.jpg Bo", "Ann Lee a/1.jpg\nBo b/1.jpg"])
def test_names_with_spaces(tmp_path, saved, text):
    faces = mlff.open_faces(saved(text))
    assert (names(faces), faces.store.paths[0]) == (["Ann Lee", "Bo"], tmp_path / "a/1.jpg")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.png,a\n2.png\n3.png,b", "line 2: got '2.png', expected an image's path and a label"),
        ("1.png,a,b", "cannot tell which column .* --label-column"),
        ("a/1.jpg Ann 34\nb/1.jpg Bo 51", "cannot tell which column"),
        ("a/1.jpg Ann sad\na/2.jpg Ann glad\nb/1.jpg Bo sad", "cannot tell which column"),
        ("a/1.jpg 1 2 3 4 5 6 7 8 9 10", "cannot tell which column"),
        ("path,class,person\n1.png,x,Al\n2.png,x,Bo", "it may be class or person"),
        ("path,name,class\nAl.png,Al,staff\nBo.png,Bo,staff", "it may be name or class"),
        ("id,path,who\n1,1.png,Al\n2,2.png,Al", "it may be id or who"),
        (",path\n0,a/1.jpg\n1,b/1.jpg", "column 1 numbers the rows"),
        ("id,path\n1,a/1.jpg\n2,a/2.jpg\n3,b/1.jpg", "column 1 numbers the rows"),
        ("0 a/1.jpg\n1 a/2.jpg\n2 b/1.jpg", "column 1 numbers the rows"),
        ("name,path\n1.jpg,a/1.jpg\n1.jpg,b/1.jpg", "column 1 has the files' names"),
        ("path,split\na/1.jpg,train\na/2.jpg,test\nb/1.jpg,train", "is called 'split'"),
        ("a/1.jpg,34,Ann\na/2.jpg,35,Ann\nb/1.jpg,34,Bo", "it may be column 2 or 3"),
        ("a/1.jpg 0 7\na/2.jpg 1 7\nb/1.jpg 0 8", "it may be column 2 or 3"),
        ("1.jpg,34,Al\n2.jpg,34,Bo\n3.jpg,35,Cy\n4.jpg,36,Di", "it may be column 2 or 3"),
        ("path,name,surname\n1.jpg,Al,Li\n2.jpg,Al,Li\n3.jpg,Al,Wu", "it may be name or surname"),
        ("path,name,id\n1.jpg,Al,7\n2.jpg,Al,7\n3.jpg,Al,8", "it may be name or id"),
        ("path,label,age\n1.png,,30", "line 2"),
        ("1.png,a\n1.png,b", "the label that this image has above"),
        ("a/1.jgp,Ann\nb/1.jpg,Bo", "line 1: got 'a/1.jgp,Ann'"),
        ("path,label\na/1.jgp,Ann\nb/1.jpg,Bo", "line 2: got 'a/1.jgp,Ann'"),
        ("1jpg,Ann\n2.jpg,Ann", "line 1"),
        ("Ann,1.jpg\n#Bo,2.jpg", "line 2: .* start with '# '"),
        ("x/a/1.jpg\ny/b/1.jpg", "one folder for each person"),
        ('1.png,"Al\n2.png,Bo\n3.png,Cy', "line 1: .* quotes"),
        ('path,label,note\n1.png,Al,"\n2.png,Bo,"', "line 2: .* takes in the rows below"),
        ("1.png,José".encode("cp1252"), "save it as UTF-8"),
        ("1.png," + "x" * 200_000, "line 1: this is longer than"),
        ("", "found no line"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_ambiguous_lists(saved, text, cause):
    with pytest.raises(mlff.MlffError, match=cause):
        mlff.open_faces(saved(text))


def test_choosing_the_column(cli, saved, people, tmp_path):
    rows = [f"{x},{i % 2},{x.parent.name}" for i, x in enumerate(sorted(people.glob("*/*")))]
    file = saved("\n".join(["path,class,person", *rows]))
    assert [len(mlff.open_faces(file, label_column=x).people) for x in ("Class", 3)] == [2, 7]
    run = tmp_path / "run"
    assert cli("train", file, "--out", run, *flags(label_column="person"))["people"] == 7
    assert cli("eval", run, file, "--label-column=3")["closed_set"]["photos"] == 14
    cli("eval", run, file, "--label-column=age", fails="expected one of path, class, person")


def test_choosing_the_paths_makes_their_folders_the_people(saved):
    file = saved(",path\n0,a/1.jpg\n1,a/2.jpg\n2,b/1.jpg")
    assert names(mlff.open_faces(file, label_column="path")) == ["a", "a", "b"]
    assert names(mlff.open_faces(file, label_column=1)) == ["0", "1", "2"]


@pytest.mark.parametrize("text", ["a/1.jpg 0\nb/1.jpg 1", "id,path\n0,1.jpg\n1,2.jpg"])
def test_one_photo_for_each_numbered_person(saved, text):
    assert names(mlff.open_faces(saved(text))) == ["0", "1"]


def test_every_row_is_used_or_reported(tmp_path, saved, caplog):
    touch(tmp_path, "#3/1.jpg", "old/1.jpg")
    text = "Staff\n#3/1.jpg,Cy\n#old/1.jpg,Di\na.jpg,Al\n# later\n#4/1.jpg,Ed\na.jpg,Al"
    assert names(mlff.open_faces(saved(text))) == ["Cy", "Al", "Ed"]
    assert all(x in caplog.text for x in ("line 1 (", "line 3 (", "line 5 (", "1 rows that repeat"))


@pytest.mark.parametrize(("typed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_in_another_unicode_form(tmp_path, saved, typed, stored):
    touch(tmp_path, unicodedata.normalize(stored, "José/é.png"))
    faces = mlff.open_faces(saved(unicodedata.normalize(typed, "José/é.png,José")))
    assert faces.people == ["Jos\xe9"] and (faces.read(0) == PICTURES[0]).all()


def test_one_spelling_rule_for_lists_and_folders(tmp_path, saved, caplog):
    spellings = ["Jos\xe9_Li", "Jose\u0301 Li", "jos\xe9 li"]
    touch(tmp_path, *(f"{name}/1.png" for name in spellings))
    for source in tmp_path, saved("".join(f"{name}/1.png,{name}\n" for name in spellings)):
        faces = mlff.open_faces(source)
        assert faces.labels.tolist() == [0, 0, 0]
        assert faces.people in (["Jos\xe9_Li"], ["Jos\xe9 Li"])
    assert caplog.text.count("for one person") == 4


@given(st.lists(st.text('a1.jpg/#",; \t\né', max_size=14), max_size=5))
def test_any_text_is_read_or_gets_a_message(tmp_path, saved, lines):
    touch(tmp_path, "a/1.jpg")
    file = saved("\n".join([*lines, "a/1.jpg,a", *lines]))
    faces = Faces.named(None, ["a", "1"])
    for read in (
        mlff.open_faces,
        read_list,
        lambda x: read_pairs(x, tmp_path),
        lambda x: keep_people(faces, x),
    ):
        try:
            assert read(file)
        except mlff.MlffError as error:
            assert str(file) in str(error)


STAFF = Faces.named(Arrays(PICTURES), ["Agent", "Ann_Lee", "Bo", "Smith, John", "2", "7", "8"])


@pytest.mark.parametrize("separator", SEPARATORS)
def test_variants_of_a_people_file(saved, separator):
    for lines in (
        [["ann lee"], ["BO"]],
        [["Name"], ["Ann_Lee"], ["Bo"]],
        [["2"], ["Ann_Lee", "9"], ["Bo", "9"]],
        [["name", "images"], ["Ann_Lee", "1"], ["Bo", "1"]],
    ):
        for content in respelled(lines, separator, "# My export"):
            assert keep_people(STAFF, saved(content)).people == ["Ann_Lee", "Bo"], content


@pytest.mark.parametrize(
    ("text", "people"),
    [
        ("Smith, John", ["Smith, John"]),
        ('Bo\n"Smith, John"\nAgent', ["Agent", "Bo", "Smith, John"]),
        ("2\n7\t1\n8\t1\n", ["7", "8"]),
        ("2\n1\n7\t1\n1\n8\t1\n", ["7", "8"]),
        ("2\n7\n8\n", ["2", "7", "8"]),
        ("Our staff\nage;name\n7;Bo", ["Bo"]),
    ],
)
def test_people_files(saved, text, people):
    assert keep_people(STAFF, saved(text)).people == people


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Bo\nDee", "line 2: got 'Dee'"),
        ("Agnet\nBo", "line 1: got 'Agnet'"),
        ("Bo\nAgent 48", "line 2"),
    ],
)
def test_people_who_are_not_there(saved, text, cause):
    with pytest.raises(mlff.MlffError, match=cause):
        keep_people(STAFF, saved(text))


def listed(pairs, root):
    images = [str(path.relative_to(root)) for path in pairs.images]
    return [
        (images[a], images[b], x)
        for a, b, x in zip(pairs.first, pairs.second, pairs.same, strict=True)
    ]


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("style", ["Al/Al_000{}.jpg", "Al/{}.png", "Al/photo-0{}.jpg"])
def test_variants_of_pair_files(tmp_path, saved, separator, style):
    a, b, c = style.format(1), style.format(2), style.format(1).replace("Al", "Bo")
    touch(tmp_path, a, b, c)
    for lines in (
        [["1", "1"], ["Al", "1", "2"], ["al", "1", "Bo", "1"]],
        [[a, b, "1"], [a, c, "0"]],
        [["1", a, b], ["-1", a, c]],
        [["row", "image1", "image2", "same"], ["0", a, b, "Yes"], ["1", a, c, "no"]],
    ):
        for content in respelled(lines, separator):
            pairs = read_pairs(saved(content), tmp_path)
            assert listed(pairs, tmp_path) == [(a, b, True), (a, c, False)], content
            assert pairs.people == ["Al", "Al", "Bo"]


def test_a_missing_photo_is_named_where_it_would_be(tmp_path):
    touch(tmp_path, "faces/Al/1.jpg")
    (file := tmp_path / "pairs.txt").write_text("faces/Al/1.jpg faces/Al/2.jpg 1")
    pairs = read_pairs(file, tmp_path / "faces")
    assert listed(pairs, tmp_path) == [("faces/Al/1.jpg", "faces/Al/2.jpg", True)]


def test_a_repeated_pair_is_dealt_once(tmp_path, saved, caplog):
    pairs = read_pairs(
        saved("a.jpg b.jpg 1\na.jpg c.jpg 0\nb.jpg a.jpg 1\na.jpg c.jpg 0"), tmp_path
    )
    assert listed(pairs, tmp_path) == [("a.jpg", "b.jpg", True), ("a.jpg", "c.jpg", False)]
    assert pairs.folds.tolist() == [0, 0] and "2 rows that repeat" in caplog.text


def test_photos_without_numbers_are_counted(tmp_path, saved, caplog):
    touch(tmp_path, "Al B/x.jpg", "Al B/y.jpg")
    pairs = read_pairs(saved("Al B 2 1"), tmp_path)
    assert listed(pairs, tmp_path) == [("Al B/y.jpg", "Al B/x.jpg", True)]
    assert "in order of name" in caplog.text


@pytest.mark.parametrize("header", ["", "10 3\n"])
@pytest.mark.parametrize(
    "kinds", [("Al 1 2\n", "Al 1 Bo 1\n"), ("Al/1.jpg Al/2.jpg 1\n", "Al/1.jpg Bo/1.jpg 0\n")]
)
def test_ten_blocks_are_the_folds(tmp_path, saved, header, kinds):
    touch(tmp_path, "Al/1.jpg", "Al/2.jpg", "Bo/1.jpg")
    pairs = read_pairs(saved(header + (kinds[0] * 3 + kinds[1] * 3) * 10), tmp_path)
    assert pairs.folds.tolist() == [fold for fold in range(10) for _ in range(6)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10 300\nAl 1 2", "counts that fit"),
        ("Al 1 3", "with the number 3, but found none"),
        ("Cy 1 2", "who has a folder"),
        ("Al 1 z\nAl 1 2", "line 1"),
        ("a.jpg,b.jpg,1\na.jpg,b.jpg,maybe", "line 2"),
        ("a.jpg,b.jgp,1\na.jpg,b.jpg,0", "line 1"),
        ("a.jpg,b.jpg,1,0", "call its column 'same'"),
        ("img1,img2,different\na.jpg,b.jpg,1", "not the opposite"),
        ("left,right,is_different\na.jpg,b.jpg,1", "not the opposite"),
        ("img1,img2,not_same\na.jpg,b.jpg,1", "not the opposite"),
    ],
)
def test_ambiguous_pair_files(tmp_path, saved, text, cause):
    touch(tmp_path, "Al/Al_0001.jpg", "Al/Al_0002.jpg")
    with pytest.raises(mlff.MlffError, match=cause):
        read_pairs(saved(text), tmp_path)


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize(
    ("header", "step"),
    [
        ("", 1),
        ("Mother Daughter", 1),
        ("son father", -1),
        ("kid parent", -1),
        ("childPath adult", -1),
    ],
)
def test_variants_of_a_kinship_list(tmp_path, saved, separator, header, step):
    rows = [["p1.jpg", "c1.jpg"], ["p2.jpg", "c2.jpg"]]
    for content in respelled([header.split(), *(row[::step] for row in rows)], separator):
        assert [[x.name for x in pair[:2]] for pair in read_list(saved(content))] == rows, content


def test_kinship_headers_that_do_not_say(saved, caplog):
    assert read_list(saved("Kind,Vater\na.jpg,b.jpg"))[0][0].name == "a.jpg"
    assert "taking the parent to be the first column" in caplog.text
    with pytest.raises(mlff.MlffError, match="which is the parent and which the child"):
        read_list(saved("father,mother\na.jpg,b.jpg"))


def test_kinship_list_with_a_third_column(saved, caplog):
    with pytest.raises(mlff.MlffError, match="and nothing else"):
        read_list(saved("parent,child,kin\na.jpg,b.jpg,0"))
    assert "no header" not in caplog.text
