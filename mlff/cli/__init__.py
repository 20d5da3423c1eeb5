"""The `mlff` command. A command imports what it needs when it runs, so that --help is quick."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from ..errors import MlffError
from ..process import whole_program
from ..text import printable
from ..version import installed_version
from . import evaluation, kinship, people, recognition, training


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


class _Version(argparse.Action):
    """argparse's own would need the version, which is slow to look up, for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("mlff", installed_version())
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(prog="mlff", description="Face recognition by multi-layer feature fusion.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in training, evaluation, recognition, people, kinship:
        group.add_commands(commands)
    return parser


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # which moves a progress bar out of the way

        tqdm.write(printable(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    leads = os.environ.get("RANK", "0") == "0"
    log = logging.getLogger("mlff")
    log.handlers = [_Messages()]
    log.setLevel(logging.INFO if leads else logging.WARNING)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints stays out of the result
            outcome = options.run(options)
        if leads:
            lines = [json.dumps(outcome.figures)] if options.json else map(printable, outcome.lines)
            print(*lines, sep="\n")
        return outcome.status
    except KeyboardInterrupt as stop:
        cause, status = str(stop) or "interrupted", 130
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        status = 1
    except MlffError as error:
        cause, status = str(error), 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
            x in str(error) for x in ("out of memory", "can't allocate")
        ):
            raise
        cause, status = "out of memory; in training, try --accumulate or a smaller --batch-size", 1
    print(f"mlff: {printable(' '.join(cause.split()))}", file=sys.stderr)
    return status


def program() -> NoReturn:
    with whole_program():
        sys.exit(main())
