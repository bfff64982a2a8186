"""Whatever is imported is declared, and not merely installed by some other package."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OWN = {"ssdmm", "tests", "benchmarks"}


def canonical(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.split(".")[0]


@pytest.fixture(scope="module")
def providers():
    return packages_distributions()


@pytest.mark.parametrize("folder", sorted(OWN))
def test_every_third_party_import_is_declared(folder, providers):
    extras = PROJECT["optional-dependencies"]
    allowed = [r for name in extras if (folder, name) != ("ssdmm", "test") for r in extras[name]]
    declared = {canonical(requirement) for requirement in PROJECT["dependencies"] + allowed}
    modules = set(imported(folder)) - set(sys.stdlib_module_names) - OWN
    assert [m for m in modules if not declared & set(map(canonical, providers.get(m, [m])))] == []


def test_every_run_time_dependency_has_a_lower_bound():
    extras = PROJECT["optional-dependencies"]
    needed = PROJECT["dependencies"] + extras["torch"] + extras["dask"]
    assert [requirement for requirement in needed if ">=" not in requirement] == []
