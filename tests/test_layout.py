"""Each folder imports only those above it."""

import ast
import configparser
import graphlib
from collections import Counter
from functools import cache

import pytest

from support import ROOT

PACKAGE = ROOT / "harness" / "veritune"
LAYERS = [
    *("errors", "reference", "support", "lang", "workloads", "aten", "search", "workers", "checking", "forms"),
    *("targets", "lifting", "measure", "store", "tuning", "kernels", "exports", "api", "torch", "nightly", "cli"),
    "__main__",
]
MOST_LINES, MOST_LINES_IN_A_FILE = 45_600, 400
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


@cache
def parsed(path):
    return ast.parse(path.read_text())


@cache
def imported_names(path):
    """What a file imports anywhere, also inside functions or only for types."""
    names = []
    for statement in ast.walk(parsed(path)):
        if isinstance(statement, ast.ImportFrom):
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
        elif isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
    return set(names)


def imports(module):
    names = imported_names(MODULES[module])
    own = {name.removeprefix("veritune.") for name in names if name.startswith("veritune.")}
    return {name for name in own if name in MODULES or f"{name}.__init__" in MODULES}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    modules = [module for module in MODULES if module.partition(".")[0] == layer]
    assert modules
    assert [(m, name) for m in modules for name in imports(m) if name.partition(".")[0] not in allowed] == []


def test_everything_is_in_a_layer_and_no_modules_import_each_other():
    assert {module.partition(".")[0] for module in MODULES} == {*LAYERS, "__init__"}
    order = graphlib.TopologicalSorter({module: imports(module) & MODULES.keys() for module in MODULES})
    assert set(order.static_order()) == set(MODULES)


def test_no_benchmarks_import_each_other():
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("benchmarks/**/*.py")}
    order = graphlib.TopologicalSorter({name: imported_names(path) & files.keys() for name, path in files.items()})
    assert set(order.static_order()) == set(files)


def test_every_folder_is_packaged():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {f"veritune.{module.removesuffix('.__init__')}" for module in MODULES if module.endswith(".__init__")}
    assert folders <= set(setup["options"]["packages"].split())


def test_each_class_has_a_name_of_its_own():
    """The two faces of `torch/` both name their losses as PyTorch does, and users import those."""
    trees = [parsed(path) for module, path in MODULES.items() if module != "torch.modules"]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_source_keeps_to_its_budget():
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    lengths = {path: path.read_bytes().count(b"\n") for path in files}
    assert sum(lengths.values()) <= MOST_LINES
    assert [path.name for path, length in lengths.items() if length > MOST_LINES_IN_A_FILE] == []
