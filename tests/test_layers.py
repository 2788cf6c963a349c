"""Imports run one way, and the heavy libraries stay in their layers."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import statsmodels_agg

PACKAGE = Path(statsmodels_agg.__file__).parent
LAYERS = [
    "storage",
    "models",
    "results",
    "kinds",
    "io",
    "design",
    "inference",
    "estimation",
    "likelihood",
    "families",
    "_kernels",
]
HOMES = {"patsy": ("design",), "statsmodels": ("models", "results"), "pandas": tuple(LAYERS[:6])}


def imports(node):
    """Yield the modules that a tree imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downwards(layer):
    above = tuple(f"statsmodels_agg.{name}." for name in LAYERS[: LAYERS.index(layer)])
    for path in (PACKAGE / layer).rglob("*.py"):
        place = path.relative_to(PACKAGE).as_posix()
        for module in imports(ast.parse(path.read_text("utf-8"))):
            assert not module.startswith(above), f"{place} imports {module}"
            assert place.startswith(HOMES.get(module.partition(".")[0], "")), f"{place} imports {module}"


def test_formulas_know_no_likelihood():
    for path in (PACKAGE / "design").rglob("*.py"):
        modules = imports(ast.parse(path.read_text("utf-8")))
        assert not any(module.startswith("statsmodels_agg.likelihood") for module in modules), path.name


def test_importing_loads_no_extra():
    program = "import sys, statsmodels_agg; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stdout.split()
    assert not {"matplotlib", "dask", "pymc", "arviz", "statsmodels.api"} & set(loaded)
