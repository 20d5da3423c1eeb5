"""Reads the manual, and runs its examples.

In a `console` block, a line that starts with "$ " is a command, and the lines below it are its
standard output. A `text` block right after a `python` block is what that prints. A line of "..."
stands for any lines, and a path that starts with it for one in the working folder. After
<!-- figures vary -->, only the words are compared.
"""

import io
import os
import re
import shlex
import subprocess
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from mlff.cli import main

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"(<!-- figures vary -->\n)?```(\w+)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.S)
NUMBER = re.compile(r"(?<![\w.])(\d[\d,]*\d|\d)(\.\d+)?(?!\w)")


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    output: str
    figures_vary: bool = False


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for _, kind, code, _ in FENCE.findall(read(page)) if kind == language]


def examples(page, *languages):
    """In the page's order, with one for each command."""
    found = []
    for varies, language, code, output in FENCE.findall(read(page)):
        if language == "python":
            found.append(Example(language, code, output, bool(varies)))
        if language == "console":
            parts = (part.partition("\n") for part in re.split(r"(?m)^\$ ", code)[1:])
            found += [Example(language, line, rest, bool(varies)) for line, _, rest in parts]
    return [example for example in found if not languages or example.language in languages]


def run_command(line):
    """Returns its output. mlff runs in this process, which has already imported PyTorch."""
    program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
    if program != "mlff":
        return subprocess.check_output(line, shell=True, text=True)
    with redirect_stdout(io.StringIO()) as output:
        assert main(arguments) == 0, line
    return output.getvalue().replace(str(Path.cwd()), "...")


def run(example, names):
    if example.language == "console":
        return run_command(example.code)
    with redirect_stdout(io.StringIO()) as output:
        exec(example.code, names)
    return output.getvalue()


def _words(text):
    return "".join(" ".join(line.split()) + "\n" for line in NUMBER.sub("#", text).splitlines())


def check_output(example, printed):
    """Figures may differ as much as another processor's rounding makes them."""
    pattern = r"(?:.*\n)*".join(map(re.escape, _words(example.output).split("...\n")))
    message = f"{example.code}\nprints\n{printed}\nbut the manual shows\n{example.output}"
    assert re.fullmatch(pattern, _words(printed)), message
    if not example.figures_vary:
        shown, real = (
            [float("".join(parts).replace(",", "")) for parts in NUMBER.findall(text)]
            for text in (example.output, printed)
        )
        assert real == [pytest.approx(x, rel=0.03 if x > 1 else 0.005) for x in shown], message


def check_page(page, *languages):
    """Runs the examples in one namespace, which it returns."""
    names, found = {}, examples(page, *languages)
    assert found
    for example in found:
        check_output(example, run(example, names))
    return names


def sections(page):
    """The text under each heading."""
    _, *parts = re.split(r"(?m)^#{2,3} (.*)\n", read(page))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def rows(text, title=None):
    """The cells of the rows of the tables whose first column has this title, or of all."""
    found = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        header, _, *body = (
            [cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()
        )
        found += body if title in (None, header[0]) else []
    return found


def quoted(text):
    return re.findall(r"(?<!`)`([^`\n]+)`", text)
