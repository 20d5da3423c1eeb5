"""The pages hold together: their links, and their generated tables."""

import json
import re
import tomllib

import pytest

from benchmarks import report

from .support import ROOT, Example, check_output, quoted, read, rows, sections

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", read(page)))
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = sections("README.md")["The manual"]
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in listed] == []


def test_generated_tables_are_current():
    for page, texts in report.sections(json.loads(report.RESULTS.read_text())).items():
        assert report.filled(page, texts) == read(page), "run python -m benchmarks.report"


def test_extras_and_version():
    project = tomllib.loads(read("pyproject.toml"))["project"]
    extras = {quoted(row[0])[0] for row in rows(read("docs/install.md"), "Extra")}
    assert extras == project["optional-dependencies"].keys()
    assert project["version"] in sections("CHANGELOG.md")


@pytest.mark.parametrize(
    "printed", ["Ann 0.93: match\n", "Ben 0.96: match\n", "Ann 0.96: no match\n", ""]
)
def test_other_output_is_noticed(printed):
    shown = Example("console", "mlff verify", "Ann 0.96: match\n")
    check_output(shown, "Ann  0.961: match\n")
    with pytest.raises(AssertionError):
        check_output(shown, printed)
