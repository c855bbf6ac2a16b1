"""Run a notebook's code one top-level statement at a time, inside a worker.

A statement that fails costs nothing but itself. Magics and shell escapes do nothing.
"""

import __future__

import ast
import contextlib
import io
import linecache
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from autograder.checks.demo_cells import only_defines

MAX_OUTPUT = 2000

# These magics only measure or silence the code they are given, so that code still runs.
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^([ \t]*)%time[ \t]+", re.MULTILINE)


class Printed(io.TextIOBase):
    """Keeps the start of what is printed, and counts the rest."""

    def __init__(self) -> None:
        self.kept = ""
        self.length = 0

    def write(self, text: str) -> int:
        self.kept += text[: MAX_OUTPUT - len(self.kept)]
        self.length += len(text)
        return len(text)

    def __str__(self) -> str:
        cut = self.length - len(self.kept)
        return f"{self.kept}\n[cut short: {cut:,} more characters]" if cut else self.kept


@contextlib.contextmanager
def capture() -> Iterator[Printed]:
    printed: Any = Printed()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        yield printed


class _IdleShell:
    """What `get_ipython()` gives, so that `!pip install` and `%matplotlib` pass without effect."""

    def _ignore(self, *arguments: object) -> None:
        pass

    system = getoutput = run_line_magic = run_cell_magic = _ignore


class Notebook:
    """The student's global names, and the statements of the cell that is being run."""

    def __init__(self) -> None:
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self.names = vars(module)
        self.names.update(get_ipython=_IdleShell, display=print)
        self.statements: list[ast.stmt] = []
        self.cells_opened = 0
        self.flags = 0

    def open_cell(self, source: str) -> list[tuple[int, bool]]:
        """Parse a cell. Gives each statement's line, and whether it merely defines a name."""
        self.cells_opened += 1
        self.file = f"<cell {self.cells_opened}>"
        try:
            self.statements = ast.parse(source, self.file).body
        except SyntaxError:
            from IPython.core.inputtransformer2 import TransformerManager

            source = TransformerManager().transform_cell(_WRAPPING_MAGIC.sub(r"\1", source))
            self.statements = ast.parse(source, self.file).body
        linecache.cache[self.file] = len(source), None, source.splitlines(True), self.file
        return [(statement.lineno, only_defines(statement)) for statement in self.statements]

    def run(self, index: int) -> None:
        module = ast.Module([self.statements[index]], [])
        code = compile(module, self.file, "exec", self.flags, dont_inherit=True)
        self.flags |= code.co_flags & __future__.annotations.compiler_flag
        exec(code, self.names)
