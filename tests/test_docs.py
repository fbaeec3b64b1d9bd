"""Every Python example in the manual runs: a page's blocks in order, in one namespace."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from gramian.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page):
    namespace = {"__name__": "example"}
    for number, block in enumerate(blocks(page, "python"), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


def test_the_readme_shows_what_its_first_command_prints(capsys):
    readme = ROOT / "README.md"
    assert run(shlex.split(blocks(readme, "sh")[0].rpartition("bin/gramian")[2])) == 0
    assert capsys.readouterr().out == blocks(readme, "text")[0]


def test_the_commands_of_getting_started_run():
    lines = "".join(blocks(ROOT / "docs" / "index.md", "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("gramian ")]
    assert len(commands) > 2
    assert [run(command) for command in commands] == [0] * len(commands)


def test_the_comparison_tables_run():
    page, namespace = ROOT / "docs" / "coming-from.md", {}
    exec(blocks(page, "python")[0], namespace)
    cells = re.findall(
        r"^\|[^|]+\| `((?:gr\.|fit\.|print\()[^`]+)` \|", page.read_text("utf-8"), re.M
    )
    assert len(cells) > 30
    for cell in cells:
        exec(compile(cell, cell, "exec"), namespace)


def test_the_tutorial_shows_the_table_that_it_prints(capsys):
    page = ROOT / "docs" / "tutorial.md"
    exec("".join(blocks(page, "python")), {})
    assert capsys.readouterr().out.endswith(blocks(page, "text")[0])


def test_the_command_of_the_page_on_answers_runs():
    line = blocks(ROOT / "docs" / "answers.md", "sh")[0].replace("\\\n", "")
    assert run(shlex.split(line)[1:]) == 0


def test_the_page_on_effects_shows_what_its_first_example_prints(capsys):
    page = ROOT / "docs" / "effects.md"
    exec(blocks(page, "python")[0], {})
    assert capsys.readouterr().out == blocks(page, "text")[0]
