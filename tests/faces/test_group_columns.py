import pytest

import mlff
from mlff.data.pair_lists import read_pairs

from .support import names, touch


@pytest.fixture
def saved(tmp_path):
    touch(tmp_path, "Ann/1.jpg", "Ann/2.jpg", "Bob/1.jpg", "Cy/1.jpg")

    def save(text, separator=","):
        (tmp_path / "list.csv").write_text(text.replace(",", separator).replace("~", "\n"))
        return tmp_path / "list.csv"

    return save


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    "text",
    [
        "path,name,group~Ann/1.jpg,Ann,f~Bob/1.jpg,Bob,m~Cy/1.jpg,Cy,F",
        "Results~~GROUP,Person,File~f,Ann,Ann/1.jpg~,,~m,Bob,Bob/1.jpg~f,Cy,Cy/1.jpg",
        "picture,Gender~Ann/1.jpg,f~Ann/1.jpg,f~Bob/1.jpg,m~Cy/1.jpg,f",
        "path,race,group~Ann/1.jpg,a,f~Bob/1.jpg,a,m~Cy/1.jpg,b,f",
    ],
)
def test_photos(saved, text, separator):
    faces = mlff.open_faces(saved(text, separator))
    assert (names(faces), faces.groups()) == (["Ann", "Bob", "Cy"], ["f", "m", "f"])
    assert faces.take(faces.labels > 0).compact().groups() == ["m", "f"]


def test_two_columns_that_could_be_the_group(saved, caplog):
    faces = mlff.open_faces(saved("path,name,gender,race~Ann/1.jpg,Ann,f,a"))
    assert faces.groups() is None and "gender or race" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,group~1.jpg,f~2.jpg,m", "'group' is a group"),
        ("path,sex~f/1.jpg,f~f/2.jpg,f~m/1.jpg,m", "folders may be groups too"),
        ("path,who,group~1.jpg,Ann,f", "it may be who;"),
        ("path name group~1.jpg Ann Lee f", "line 2.*quotes"),
        ("path name group~1.jpg Ann f~2.jpg m", "line 3.*3 cells"),
        ("path,name,group~1.jpg,Bob,m~2.jpg,Lee, Ann,f", "line 3.*quotes"),
        ("path,name,group~1.jpg,Ann,f~1.jpg,Ann,m", "line 3.*group that this image has"),
    ],
)
def test_a_group_is_not_taken_for_the_person(saved, text, cause):
    with pytest.raises(mlff.MlffError, match=cause):
        mlff.open_faces(saved(text))


def test_the_user_may_say_that_it_is_the_person(saved):
    faces = mlff.open_faces(saved("path,group~1.jpg,Ann~2.jpg,Bob"), label_column="group")
    assert (names(faces), faces.groups()) == (["Ann", "Bob"], None)


ONE, TWO = "Ann/1.jpg,Ann/2.jpg", "Ann/1.jpg,Bob/1.jpg"


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    ("text", "groups"),
    [
        (f"a,b,match,Group~{ONE},1,0~{ONE},1,0~{TWO},0,1", ["0", "1"]),
        (f"Results~race,same,a,b~x,1,{ONE}~,,,~X,0,{TWO}", ["x", "x"]),
        (f"a,b,same,group~{ONE},1~{TWO},0,East Asian", ["", "East Asian"]),
        (f"a,b,same,sex_1,sex_2~{ONE},1,f,f~{TWO},0,f,m", ["f", "(mixed)"]),
        (f"a,b,same,sex,race~{ONE},1,f,x~{TWO},0,f,y", None),
        ("name1,n1,name2,n2,group~Ann,1,2,,x~Ann,1,Bob,1,East Asian", ["x", "East Asian"]),
        ("1~name,i,j,group~Ann,1,2,7~Ann,1,Bob,1,8", ["7", "8"]),
        ("name1,n1,name2,n2,group~Ann,1,2,7~Ann,1,Bob,1", ["7", ""]),
        ("Results~GROUP,name,i,j~Bob,Ann,1,2~Cy,Ann,1,Bob,1", ["Bob", "Cy"]),
    ],
)
def test_pairs(saved, tmp_path, text, groups, separator):
    pairs = read_pairs(saved(text, separator), tmp_path)
    assert pairs.images == [tmp_path / x for x in ("Ann/1.jpg", "Ann/2.jpg", "Bob/1.jpg")]
    assert (pairs.same.tolist(), pairs.groups) == ([True, False], groups)


def test_a_group_is_not_taken_for_the_flag(saved, tmp_path):
    with pytest.raises(mlff.MlffError, match="a flag"):
        read_pairs(saved(f"photo1,photo2,group~{ONE},1~{TWO},0"), tmp_path)
