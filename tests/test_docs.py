"""Runs the examples of each page in order, in an empty folder.

A Python block that opens with `# NAME.py` is written to that file. Of a shell block, the `oscjax ...` commands are run.
"""

import re
import shlex
import subprocess
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def examples(page):
    for language, text in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        lines = [line for line in text.replace("\\\n", " ").splitlines() if line.startswith("oscjax ")]
        yield from [(language, text)] if language == "python" else [(language, line) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name_of)
def test_the_examples_run(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "builtins"}
    try:
        for language, text in examples(page):
            if language == "sh":
                done = subprocess.run([*command, *shlex.split(text, comments=True)[1:]], capture_output=True, text=True)
                assert done.returncode == 0, f"{text}\n{done.stderr}"
            elif file := re.match(r"# (\w+\.py)\n", text):
                Path(file[1]).write_text(text, "utf-8")
            else:
                exec(compile(text, name_of(page), "exec"), names)
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
