"""Runs the examples of each page in order, in an empty folder.

A Python block that opens with `# NAME.py` is written to that file. Of a shell block, the `oscjax ...` commands are run.
In the README, so are those of its text blocks, made small where need be.
"""

import re
import shlex
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
# By experiment, flags that are added to the README's commands.
SMALL = {"oscillator": ["--steps=100", "--t=0:3", "--widths=8,8", "--batch_size=32", "--units=64"]}
MAX_SECONDS = 300  # For one command, so that a deadlock fails.


def name_of(page):
    return str(page.relative_to(ROOT))


def examples(page):
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield language, text
        elif language == "sh" or page == README:
            yield from (("sh", line) for line in text.replace("\\\n", " ").splitlines() if line.startswith("oscjax "))


def arguments(line, page):
    words = shlex.split(line, comments=True)[1:]
    return [*words, *SMALL.get(words[0], [])] if page == README and words else words


def write_the_readmes_data():
    t = np.linspace(0, 10, 400)
    y = np.exp(-0.2 * t) * np.cos(9 * t) + np.random.default_rng(0).normal(0, 0.01, len(t))
    np.savetxt("ring.csv", np.column_stack([t, y]), delimiter=",", header="t,y", comments="")


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name_of)
def test_the_examples_run(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "builtins"}
    if page == README:
        write_the_readmes_data()
    try:
        for language, text in examples(page):
            if language == "sh":
                line = [*command, *arguments(text, page)]
                done = subprocess.run(line, capture_output=True, text=True, timeout=MAX_SECONDS)
                assert done.returncode == 0, f"{text}\n{done.stderr}"
            elif file := re.match(r"# (\w+\.py)\n", text):
                Path(file[1]).write_text(text, "utf-8")
            else:
                exec(compile(text, name_of(page), "exec"), names)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_the_readmes_make_targets_exist():
    shown = re.findall(r"^make (\w+)", README.read_text("utf-8"), re.M)
    assert shown and set(shown) <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
