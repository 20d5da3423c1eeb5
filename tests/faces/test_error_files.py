import csv
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mlff
import mlff_kernels as mk
from mlff.evaluation import contact_sheet as sheet
from mlff.evaluation.score_table import write_table

pytest.importorskip("sklearn")


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def numbers(rows, title):
    return np.array([float(row[title]) for row in rows])


def similarities(model, rows):
    first, second = (model.embed([row[x] for row in rows]) for x in ("photo1", "photo2"))
    return (first * second).sum(1)


def shown(path, top, card, side):
    """A face of the section that starts at `top`."""
    x = sheet.MARGIN + card * sheet.CARD_WIDTH + side * (sheet.FACE + sheet.GAP)
    y = top + sheet.HEADING
    return mlff.read_image(path)[y : y + sheet.FACE, x : x + sheet.FACE]


def enlarged(model, photo):
    crop = Image.fromarray(model.prepare(photo))
    return np.array(crop.resize((sheet.FACE,) * 2, Image.Resampling.BILINEAR))


@pytest.fixture
def listed(strangers, tmp_path):
    """Sixty pairs in twelve folds, some with the wrong flag; one refused, and one unreadable."""
    folder = shutil.copytree(strangers, tmp_path / "data")
    photos = [x.relative_to(folder) for x in sorted(folder.glob("*/*"))]
    Image.new("RGB", (16, 16)).save(folder / "blank.png")
    lines = ["a;b;same;fold;GROUP", f"blank.png;{photos[0]};0;3;x", f"gone.png;{photos[0]};1;3;x"]
    for i in range(60):
        other, same = (i + 1 if i % 2 == 0 else i + 8), (i % 2 == 0) != (i % 7 == 0)
        lines.append(f"{photos[i]};{photos[other]};{+same};{i // 5};{['x', 'X', '=y'][i % 3]}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return folder, folder / "pairs.csv"


def test_listed_pairs(model, listed, tmp_path, caplog):
    out = tmp_path / "out"
    result = mlff.evaluate(model, listed[0], pairs=listed[1], errors=out)
    assert result == mlff.evaluate(model, listed[0], pairs=listed[1])
    assert [x.stat().st_mode & 0o777 for x in out.iterdir()] == [0o600] * 2
    refused, unreadable, *rows = read(out / "pair-scores.csv")
    assert (refused["score"], refused["correct"], unreadable["correct"]) == ("", "0", "")
    assert "blank" in refused["problem"] and "gone.png" in unreadable["problem"]
    assert "Left out 1 pairs" in caplog.text

    scores, same, folds = similarities(model, rows), numbers(rows, "same") == 1, np.arange(60) // 5
    assert numbers(rows, "score") == pytest.approx(scores, abs=1e-2)
    assert (numbers(rows, "fold") == folds).all()
    scores, thresholds = numbers(rows, "score"), numbers(rows, "threshold")
    for fold, threshold in zip(folds, thresholds, strict=True):
        x, y = scores[folds != fold], same[folds != fold]
        assert np.mean((x > threshold) == y) == max(np.mean((x > t) == y) for t in x)
    right = (scores > thresholds) == same
    assert (numbers(rows, "correct") == right).all()
    assert result.accuracy == pytest.approx(right.sum() / 61)

    assert [row["group"] for row in rows[:3]] == ["x", "x", "'=y"]
    for name, own, more in ("x", np.arange(60) % 3 < 2, 1), ("=y", np.arange(60) % 3 == 2, 0):
        assert result.verification.by_group[name] == pytest.approx(
            {
                "pairs": own.sum() + more,
                "accuracy": right[own].sum() / (own.sum() + more),
                "false_accept_rate": np.mean(~right[own & ~same]),
                "false_reject_rate": np.mean(~right[own & same]),
                "same_pairs": (own & same).sum(),
                "different_pairs": (own & ~same).sum(),
                "refused_pairs": more,
            }
        )

    lines = -(-min(12, (~right & ~same).sum()) // sheet.COLUMNS)
    for top, worst in (
        (sheet.MARGIN, np.where(same, -9, scores).argmax()),
        (
            sheet.MARGIN + sheet.HEADING + lines * sheet.CARD_HEIGHT,
            np.where(same, scores, 9).argmin(),
        ),
    ):
        for side, title in enumerate(("photo1", "photo2")):
            face = shown(out / "pair-mistakes.png", top, 0, side)
            assert (face == enlarged(model, rows[worst][title])).all()


def test_the_command(cli, run, listed, tmp_path):
    command = "eval", run, listed[0], "--pairs", listed[1], "--errors", tmp_path / "out"
    x = cli(*command)["verification"]["by_group"]["=y"]
    text = " ".join(cli(*command, text=True).split())  # it replaces its own files
    assert (
        f"=y 20 {x['accuracy']:.2%} {x['false_accept_rate']:.2%} of {x['different_pairs']}" in text
    )
    assert "pair-mistakes.png" in text and "photo-scores.csv" not in text


def test_drawn_pairs(model, strangers, tmp_path):
    photos = sorted(strangers.glob("*/*"))
    group = {str(x): "ab"[i // 40] for i, x in enumerate(photos)}
    (tmp_path / "list.csv").write_text("path,group\n" + "".join(f"{x},{group[x]}\n" for x in group))
    result = mlff.evaluate(model, tmp_path / "list.csv", errors=tmp_path).verification
    plain = mlff.evaluate(model, strangers).verification
    assert "by_group" not in plain and plain.by_feature == result.by_feature
    rows = read(tmp_path / "pair-scores.csv")
    assert numbers(rows, "score") == pytest.approx(similarities(model, rows), abs=1e-2)
    for row in rows:
        a, b = row["photo1"], row["photo2"]
        assert int(row["same"]) == (Path(a).parent == Path(b).parent)
        assert row["group"] == (group[a] if group[a] == group[b] else "(mixed)")
    assert list(result.by_group) == ["a", "b", "(mixed)"]
    assert sum(x.pairs for x in result.by_group.values()) == len(rows) == result.pairs
    assert result.by_group["(mixed)"].false_reject_rate is None


@pytest.mark.parametrize("one_kind", [False, True])
def test_bin_file(model, strangers, tmp_path, one_kind):
    images = [path.read_bytes() for path in sorted(strangers.glob("*/*"))[:40]]
    flags = [one_kind or i % 2 == 0 for i in range(20)]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((images, flags)))
    mlff.evaluate(model, tmp_path / "a.bin", errors=tmp_path)
    rows = read(tmp_path / "pair-scores.csv")
    assert [rows[19][x] for x in ("photo1", "photo2", "fold")] == ["image 38", "image 39", "10"]
    templates = model.templates(model.scan(images, aligned=True, mirror=True).features).numpy()
    assert numbers(rows, "score") == pytest.approx((templates[::2] * templates[1::2]).sum(1), 1e-5)
    assert {row["correct"] == row["threshold"] == "" for row in rows} == {one_kind}


def test_closed_set(cli, run, model, people, strangers, tmp_path):
    person = {x: x.parent.name for x in sorted(people.glob("*/*"))}
    Image.new("RGB", (16, 16)).save(tmp_path / "blank.png")
    odd = [tmp_path / "blank.png", *sorted(strangers.glob("*/*"))[::10]]
    person |= dict.fromkeys(odd, model.people[0])
    lines = [f"{x},{name},{'odd' if x in odd else ''}\n" for x, name in person.items()]
    (tmp_path / "list.csv").write_text("path,name,Gender\n" + "".join(lines))
    result = cli("eval", run, tmp_path / "list.csv", "--errors", tmp_path)["closed_set"]
    rows = read(tmp_path / "photo-scores.csv")
    assert [(x["photo"], x["correct"]) for x in rows if x["problem"]] == [(str(odd[0]), "")]
    rows = [row for row in rows if not row["problem"]]
    features, _ = model.features([row["photo"] for row in rows])
    with torch.no_grad():
        scores, best = mk.reference.top_classes(
            features, model.class_weight, decision_center=model.network.decision_center
        )
    assert [row["named"] for row in rows] == [model.people[x] for x in best[:, 0]]
    assert numbers(rows, "score") == pytest.approx(scores[:, 0].numpy(), abs=2e-2)
    right = np.array([row["named"] == person[Path(row["photo"])] for row in rows])
    assert (numbers(rows, "correct") == right).all() and result["accuracy"] == right.mean()
    assert result["by_group"] == {
        "odd": {"photos": 8, "accuracy": right[14:].mean()},
        "(no group)": {"photos": 14, "accuracy": right[:14].mean()},
    }
    worst = rows[np.where(right, -9, numbers(rows, "score")).argmax()]
    face = shown(tmp_path / "photo-mistakes.png", sheet.MARGIN, 0, 0)
    assert (face == enlarged(model, worst["photo"])).all()


@pytest.mark.parametrize("name", ["pair-scores.csv", "pair-mistakes.png", "photo-scores.csv", ""])
def test_other_files_are_refused_before_the_work(model, people, tmp_path, monkeypatch, name):
    monkeypatch.setattr(model, "scan", None)
    path = tmp_path / "out" / name
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (4, 4)).save(path, "PNG")
    before = path.read_bytes()
    with pytest.raises(mlff.MlffError, match="not an MLFF" if name else "not a folder"):
        mlff.evaluate(model, people, errors=tmp_path / "out")
    assert path.read_bytes() == before


def test_text_stays_text(tmp_path):
    cells = ["=1", "+1", "-1", "@a", " =1", "a;=1", "Jos\udce9", -0.5, True, None]
    write_table(tmp_path / "a.csv", ["title"], [cells])
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == (
        '''"'=1","'+1","'-1","'@a","' =1","a;=1","Jos\\xe9",-0.5,1,""'''
    )
