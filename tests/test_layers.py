"""Imports run one way, as docs/architecture.md draws them."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"demo"},
    {"training", "recognition", "kinship"},
    {"evaluation"},
    {"models"},
    {"faces"},
    {"data"},
    {"cores", "devices", "files", "hub", "process", "results", "text", "validation"},
    {"errors", "version"},
]


def import_graph():
    """{module: the project's modules that it imports}"""
    files = [file for name in ("mlff", "mlff_kernels") for file in (ROOT / name).rglob("*.py")]
    names = {file: ".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files}

    def module(*candidates):
        spellings = (x for name in candidates for x in (name, f"{name}.__init__"))
        return next((x for x in spellings if x in names.values()), None)

    graph = {name: set() for name in names.values()}
    for file, name in names.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {module(alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                graph[name] |= {module(f"{base}.{alias.name}", base) for alias in node.names}
    return {name: used - {None} for name, used in graph.items()}


def test_no_cycles_and_no_imports_from_above():
    graph, depth = import_graph(), {name: i for i, layer in enumerate(LAYERS) for name in layer}
    graphlib.TopologicalSorter(graph).prepare()
    assert "mlff.training.trainer" in graph["mlff.training.loop"]
    for name, imported in graph.items():
        package, part, *_ = name.split(".")
        for other in imported:
            other_package, other_part, *_ = other.split(".")
            if package != other_package:
                assert other == "mlff_kernels.__init__", f"{name} imports {other}"
            elif package == "mlff" and part != other_part:
                assert depth[part] < depth[other_part], f"{name} imports {other}"
