"""Copies the course's notebooks to a folder."""

import argparse
import importlib.util
import shlex
import subprocess
import sys
from pathlib import Path

from .. import _native


def copy_notebooks(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in _native.notebooks():
        try:
            with open(folder / name, "x", encoding="utf-8") as copy:
                copy.write(text)
            print(f"  {folder / name}")
        except FileExistsError:
            print(f"  {folder / name} is there already, and was left as it is")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m muslin.course", description="Copies the course's notebooks to a folder."
    )
    parser.add_argument("folder", type=Path, help="where to put them; no file is overwritten")
    parser.add_argument("--open", action="store_true", help="then open them in JupyterLab")
    arguments = parser.parse_args()
    try:
        copy_notebooks(arguments.folder)
    except OSError as error:
        parser.exit(2, f"error: cannot write {error.filename}: {error.strerror}\n")
    lab = [
        sys.executable,
        "-m",
        "jupyterlab",
        str((arguments.folder / "week1-messages.ipynb").absolute()),
    ]
    has_lab = importlib.util.find_spec("jupyterlab") is not None
    if arguments.open and has_lab:
        return subprocess.call(lab)
    if not has_lab:
        python = shlex.quote(sys.executable)
        print(f"\nInstall JupyterLab with:\n  {python} -m pip install jupyterlab")
    print(f"\nOpen the first week with:\n  {shlex.join(lab)}")
    return 2 if arguments.open else 0


if __name__ == "__main__":
    sys.exit(main())
