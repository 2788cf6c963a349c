"""The package's structure: imports run one way, a name means one thing, and objects answer for themselves."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import statsmodels_agg
from statsmodels_agg.families import Family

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


def calls(tree, *names):
    """Yield the calls of these built-in functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names:
            yield node


def descendants(cls):
    return {cls.__name__}.union(*map(descendants, cls.__subclasses__()))


@pytest.fixture(scope="module")
def trees():
    """Each file's syntax tree, by its path in the package."""
    paths = PACKAGE.rglob("*.py")
    return {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8")) for path in paths}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downwards(trees, layer):
    above = LAYERS[: LAYERS.index(layer)] + ["likelihood"] * (layer == "design")
    forbidden = tuple(f"statsmodels_agg.{name}." for name in above)
    for place, tree in trees.items():
        for module in imports(tree) if place.startswith(f"{layer}/") else ():
            assert not module.startswith(forbidden), f"{place} imports {module}"
            assert place.startswith(HOMES.get(module.partition(".")[0], "")), f"{place} imports {module}"


def test_no_files_import_each_other_in_a_circle(trees):
    modules = {
        f"statsmodels_agg/{place}".removesuffix(".py").removesuffix("/__init__").replace("/", "."): tree
        for place, tree in trees.items()
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(tree)} - {module}
        for module, tree in modules.items()
    }
    # A circle raises CycleError, which lists its files.
    assert set(TopologicalSorter(needs).static_order()) >= set(modules)


def test_no_two_classes_share_a_name(trees):
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_only_families_ask_for_the_class_of_a_family(trees):
    """Others read its traits. Whether something is a `Family` at all is a fair question."""
    families = descendants(Family) - {"Family"}
    asking = [
        f"{place}:{call.lineno}"
        for place, tree in trees.items()
        if not place.startswith("families/")
        for call in calls(tree, "isinstance", "issubclass")
        if families & set(re.findall(r"\w+", ast.unparse(call.args[1])))
    ]
    assert not asking


def test_nothing_probes_results_for_an_attribute(trees):
    """Results, their models and their datasets declare what they have. Users' own objects may be probed."""
    ours = re.compile(r"\b(self$|res|results?|fits?|model|record|\w*dataset|family)\b")
    probing = [
        f"{place}:{call.lineno}"
        for place, tree in trees.items()
        if not place.startswith(("design/", "io/"))
        for call in calls(tree, "hasattr", "getattr")
        if (call.func.id == "hasattr" or len(call.args) == 3) and ours.search(ast.unparse(call.args[0]))
    ]
    assert not probing


def test_importing_loads_no_extra():
    program = "import sys, statsmodels_agg; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stdout.split()
    assert not {"matplotlib", "dask", "pymc", "arviz", "statsmodels.api"} & set(loaded)
