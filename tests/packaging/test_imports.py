"""Imports run one way, and the light entry points stay light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import ssdmm

PACKAGE = Path(ssdmm.__file__).parent
MAY_IMPORT = {
    "features": set(),
    "data": {"features"},
    "models": set(),
    "storage": set(),
    "inference": {"models"},
    "estimators": {"storage", "models", "inference", "features", "data"},
    "plots": {"models", "inference", "features", "data", "estimators"},
    "evaluation": {"models", "inference", "features", "data", "estimators", "plots"},
    "cli": {"models", "inference", "features", "data", "estimators", "plots", "evaluation"},
}


def run_time_imports(node, package):
    """Yield the dotted names that a module imports, but for those only type checkers see."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = [*package[: len(package) + 1 - node.level]] if node.level else []
        yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)
    elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from run_time_imports(child, package)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    allowed = MAY_IMPORT[layer] | {layer} | {path.stem for path in PACKAGE.glob("*.py")}
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in (PACKAGE / layer).rglob("*.py")
        for name in run_time_imports(
            ast.parse(path.read_text("utf-8")), path.relative_to(PACKAGE.parent).parts[:-1]
        )
        if name.startswith("ssdmm.") and name.split(".")[1] not in allowed
    ]
    assert not wrong


def test_plots_do_not_import_the_harness_even_for_its_types():
    modules = (PACKAGE / "plots").glob("*.py")
    assert not [path for path in modules if "from ssdmm.evaluation" in path.read_text("utf-8")]


def test_every_subpackage_has_a_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize(
    "arguments", [["-c", "import ssdmm"], ["-m", "ssdmm", "--help"], ["-m", "ssdmm", "fit", "-h"]]
)
def test_importing_and_help_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "ssdmm" in loaded
    assert not loaded & {"pymc", "torch", "numpy", "pandas", "sklearn", "matplotlib"}


@pytest.mark.parametrize("package", ["ssdmm", "ssdmm.features", "ssdmm.evaluation", "ssdmm.plots"])
def test_every_public_name_exists_and_is_documented(package):
    module = __import__(package, fromlist=["_"])
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
    assert [name for name in module.__all__ if name not in manual] == []


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        names = run_time_imports(ast.parse(path.read_text("utf-8")), module.split(".")[:-1])
        graph[module] = {
            own for name in names for own in (name, name.rpartition(".")[0]) if own in paths
        }
    assert len(list(TopologicalSorter(graph).static_order())) == len(paths)
