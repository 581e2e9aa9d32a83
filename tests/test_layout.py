import ast
import graphlib
import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import oscjax

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "oscjax"
SOURCES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})
LAYERS = [  # Each part imports only from those in earlier rows.
    "core",
    "networks numerics oscillators",
    "io",
    "equations optimize",
    "approximation pinn signals solvers sweeps",
    "solving",
    "dynamics inverse surrogates",
    "launcher",
]
RANK = {part: rank for rank, row in enumerate(LAYERS) for part in row.split()}
VERBS = {"approximation", "dynamics", "inverse", "pinn", "signals", "solvers", "surrogates"}
SOLVER_IMPORTS = {"ode": set(), "ivp": {"ode"}, "bvp": {"ode"}, "pde": set()}  # What each may use of the others.


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported(path):
    """The full name of everything that a file imports from oscjax."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names if (prefix + alias.name).startswith("oscjax."))


def test_imports_run_one_way():
    wrong = []
    for path in SOURCES:
        own = module_of(path).split(".")[1]
        parts = {name.split(".")[1] for name in imported(path)} - {own}
        wrong += [(module_of(path), part) for part in parts if RANK[part] >= RANK[own]]
    assert wrong == []


def test_no_modules_import_one_another_in_a_circle():
    modules = {module_of(path): path for path in SOURCES}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(path)} - {module}
        for module, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(modules)  # A circle raises CycleError.


def test_a_verb_is_used_only_through_the_names_that_its_package_exports():
    wrong = []
    for path in SOURCES:
        own = module_of(path).split(".")[1]
        for name in imported(path):
            _, part, *inner = name.split(".")
            if part in VERBS - {own} and inner:
                package, _, last = name.rpartition(".")
                exported = getattr(importlib.import_module(package), "__all__", ())
                wrong += [] if last in exported else [(module_of(path), name)]
    assert wrong == []


def test_the_solvers_share_only_what_lies_in_ode():
    wrong = []
    for own, allowed in SOLVER_IMPORTS.items():
        for path in (PACKAGE / "solvers" / own).glob("*.py"):
            used = {name.split(".")[2] for name in imported(path) if name.startswith("oscjax.solvers.")}
            wrong += [(module_of(path), other) for other in used - allowed - {own}]
    assert wrong == []


def test_only_the_analysis_reads_traced_operations():
    insides = {"primitive", "operations", "eqns", "jaxpr", "make_jaxpr"}
    readers = {
        module_of(path)
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in insides
    }
    outside = {reader for reader in readers if not reader.startswith("oscjax.equations.analysis.")}
    assert outside == {"oscjax.core.kernels"}  # It passes a trace on whole, and reads none of its operations.


def test_experiments_use_only_the_public_names():
    used = {name for path in (ROOT / "experiments").glob("*.py") for name in imported(path)}
    assert used <= {f"oscjax.{name}" for name in oscjax.__all__}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "oscjax").rglob("*.py")}
    assert set(listed) == found | {"oscjax.experiments"}


def test_importing_changes_no_jax_setting_and_loads_no_heavy_library():
    script = (
        "import sys, jax; before = dict(jax.config.values); from oscjax import *\n"
        "assert before.items() <= jax.config.values.items(); assert not {'pandas', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
