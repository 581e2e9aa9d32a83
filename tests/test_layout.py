import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import oscjax

ROOT = Path(__file__).parent.parent
LAYERS = [  # Each part imports only from those in earlier rows.
    "chebyshev compiling errors experiment keys oscillators precision records",
    "io networks progress",
    "optimize results",
    "equations models sweeps",
    "approximation solving",
    "fitting",
    "launcher",
]
RANK = {part: rank for rank, row in enumerate(LAYERS) for part in row.split()}


def imported(path):
    """The full name of everything that a file imports from oscjax."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names if (prefix + alias.name).startswith("oscjax."))


def test_imports_run_one_way():
    wrong = []
    for path in set((ROOT / "oscjax").rglob("*.py")) - {ROOT / "oscjax" / "__init__.py"}:
        own = path.relative_to(ROOT / "oscjax").parts[0].removesuffix(".py")
        parts = {name.split(".")[1] for name in imported(path)} - {own}
        wrong += [(path.name, part) for part in parts if RANK[part] >= RANK[own]]
    assert wrong == []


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
