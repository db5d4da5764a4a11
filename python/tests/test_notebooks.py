"""Runs each notebook as `python -m muslin.course` copies it, and the Python of the manual."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import solutions
from nbclient import NotebookClient

from muslin.course import EXERCISES

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


def copy_course(folder):
    command = [sys.executable, "-m", "muslin.course", folder]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "lab"
    assert "-m jupyterlab" in copy_course(folder)
    return folder


def test_every_notebook_is_copied_and_no_work_is_overwritten(tmp_path):
    (tmp_path / NAMES[0]).write_text("a student's work")
    copy_course(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == NAMES
    assert (tmp_path / NAMES[0]).read_text() == "a student's work"


def test_every_exercise_is_set(lab):
    text = "".join(path.read_text() for path in sorted(lab.glob("week*")))
    assert re.findall(r'"grade\((\w+)\)', text) == list(EXERCISES)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_and_its_exercises_can_be_solved_in_it(lab, name):
    notebook = nbformat.read(lab / name, as_version=4)
    cells, expected = [], {}
    for cell in notebook.cells:
        cells.append(cell)
        if exercise := re.search(r"^grade\((\w+)\)", cell.source, re.MULTILINE):
            source = inspect.getsource(getattr(solutions, exercise[1]))
            assert source.partition("\n")[0] == cell.source.partition("\n")[0]
            imports = (
                "import muslin\nfrom collections import deque\nfrom contextlib import suppress\n"
            )
            cells.append(nbformat.v4.new_code_cell(imports + source + exercise[0]))
            expected |= {cell.id: "not yet", cells[-1].id: "passed"}
    notebook.cells = cells
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": lab}}).execute()
    shown = {
        it.id: output.data for it in cells for output in it.get("outputs", []) if "data" in output
    }
    for cell, verdict in expected.items():
        assert f": {verdict}." in shown[cell]["text/plain"]
    assert any("<iframe" in data.get("text/html", "") for data in shown.values())
    if name.startswith("week"):
        assert any("Cell In[" in data["text/plain"] for data in shown.values())


@pytest.mark.parametrize("page", ["README.md", "docs/reference/python.md"])
def test_the_python_of_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )
    assert blocks
    names = {}
    exec(compile("".join(blocks), page, "exec"), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test()
