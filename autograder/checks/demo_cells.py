"""Demo cells in IPython: nbgrader skips them, and a wrong answer cannot end "Run All" in one."""

import ast
import contextlib
import symtable
import textwrap
import traceback
from html import escape
from types import TracebackType
from typing import Any

from autograder.checks.calling import quote
from autograder.checks.judging import INDENT
from autograder.checks.notebook import DEMO_MARK, being_graded, is_wrong, running_shell
from autograder.checks.notes import folded, show_note
from course_lib.student_code.tracebacks import describe


def skip_demos_when_graded() -> None:
    """Prepare this kernel for the cells that start with `DEMO_MARK`.

    While nbgrader runs the notebook they do nothing, but for defining a name that an answer uses.
    """
    shell = running_shell()
    if shell and not hasattr(shell, "detcourse_demos"):
        shell.detcourse_demos = (_Skipping if being_graded() else _CarryingOn)(shell)


class _Skipping:
    """Keeps the demos' imports and definitions, and runs those that another cell comes to need.

    Running them all would spend nbgrader's 30 seconds for a cell on libraries that draw.
    """

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.definitions: dict[str, str] = {}
        self.needed: set[str] = set()
        shell.input_transformers_cleanup.append(self.without_demo)
        shell.events.register("pre_run_cell", self.supply)

    def without_demo(self, lines: list[str]) -> list[str]:
        return [] if lines and lines[0].startswith(DEMO_MARK) else lines

    def supply(self, info: Any) -> None:
        is_demo = info.raw_cell.startswith(DEMO_MARK)
        source = info.raw_cell.partition("\n")[2] if is_demo else info.raw_cell
        with contextlib.suppress(SyntaxError):
            source = self.shell.transform_cell(source)
            if is_demo:
                for statement in filter(only_defines, ast.parse(source).body):
                    self._keep(statement)
            else:
                self.needed |= _globals_read(source)
        for name in sorted(self.needed):
            self._define(name)

    def _keep(self, statement: ast.stmt) -> None:
        source = ast.unparse(statement)
        for symbol in symtable.symtable(source, "<demo>", "exec").get_symbols():
            if symbol.is_assigned() or symbol.is_imported():
                self.definitions[symbol.get_name()] = source

    def _define(self, name: str) -> None:
        if name not in self.shell.user_ns and (source := self.definitions.pop(name, None)):
            for other in sorted(_globals_read(source)):
                self.needed.add(other)
                self._define(other)
            with contextlib.suppress(Exception):  # it rests on a part of the demo that did not run
                exec(source, self.shell.user_ns)


def only_defines(statement: ast.stmt) -> bool:
    """Whether a statement of a demo counts when an answer is graded."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)


def _globals_read(source: str) -> set[str]:
    tables, names = [symtable.symtable(source, "<cell>", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return names


class _CarryingOn:
    """While an answer is wrong, turns a demo's error into a note, so that later cells still run."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.usual: tuple[Any, Any] | None = None  # the shell's handling, while a demo runs
        self.noted = False
        shell.events.register("pre_run_cell", self.before)
        shell.events.register("post_run_cell", self.after)

    def before(self, info: Any) -> None:
        self.noted = False
        if info.raw_cell.startswith(DEMO_MARK) and not self.usual:
            self.usual = self.shell.custom_exceptions, self.shell.CustomTB
            self.shell.custom_exceptions, self.shell.CustomTB = (Exception,), self.on_error

    def after(self, result: Any) -> None:
        if self.usual:
            (self.shell.custom_exceptions, self.shell.CustomTB), self.usual = self.usual, None
        if self.noted:
            result.error_in_exec = None

    def on_error(self, kind: type, error: Exception, trace: TracebackType, **_: Any) -> None:
        wrong = [name for name in is_wrong if is_wrong[name]]
        if not wrong or isinstance(error, SyntaxError):
            return self.shell.showtraceback((kind, error, trace), running_compiled_code=True)
        self.noted = True
        quoted = quote(describe(error)).partition("\n\n")[0]
        text = (
            f"This demo stopped. What is not right yet may be the cause: {', '.join(wrong)}. "
            f"Mend that, then run the demos again from there.\n{textwrap.indent(quoted, INDENT)}"
        )
        whole = escape("".join(traceback.format_exception(error)))
        show_note("failed", text, folded("The traceback", f"<pre>{whole}</pre>"))
