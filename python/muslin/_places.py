"""Names for lines of Python, as reports give them."""

import sys
import sysconfig
import traceback
from pathlib import Path

from . import _errors


def name_of(file: str) -> str:
    """A notebook's cell by its number, and a file by a short path."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if shell and (cell := shell.compile.format_code_name(file)):
        return " ".join(cell)
    for base in (Path(__file__).parents[1], Path.cwd()):
        if Path(file).is_relative_to(base):
            return str(Path(file).relative_to(base))
    return file


def describe(exception: BaseException) -> tuple[str, str, int]:
    """What an exception says, and the innermost line of the program that it passed through."""
    text = str(exception)
    if not (isinstance(exception, AssertionError) and text):
        text = f"{type(exception).__name__}: {text}".removesuffix(": ")
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(exception.__traceback__)
    ]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    lines = [line for line in lines if line[0] != _errors.__file__]
    own = [line for line in lines if not line[0].startswith(libraries)]
    return (text, *(own or lines)[-1])
