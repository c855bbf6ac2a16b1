"""A students' notebook and its results as a page of MyST Markdown, with the files that it shows."""

import json
from collections.abc import Collection, Iterable, Iterator

from markupsafe import Markup
from nbformat import NotebookNode

from detcourse import course
from detcourse.lectures.cache import Run
from detcourse.lectures.results import Figure, Printed, Result, Widget, is_demo, title_of

_HOW_TO = '<a href="../docs/students.html">install the course</a>'
_NOTICES = {
    "chapter": f"To do the exercises, {_HOW_TO}. Here the reference answers stand in for yours.",
    "project": f"This is the handout. To do the project and see its results, {_HOW_TO}.",
    "not run": f"This copy has the text alone. For figures, results and widgets, {_HOW_TO}.",
    "shortened": "This is a preview: training was cut short, so the results are not the text's.",
}
_SLIDES = ' There are also <a href="../slides/{}.html">slides for a lecture</a>.'


def title(notebook: NotebookNode) -> str:
    return notebook.cells[0].source.partition("\n")[0].removeprefix("# ")


def exercise_ids(notebooks: Iterable[NotebookNode]) -> set[str]:
    cells = (cell for notebook in notebooks for cell in notebook.cells if cell.cell_type == "code")
    marks = (cell.metadata.get("nbgrader", {}) for cell in cells)
    return {each["grade_id"] for each in marks if each.get("solution")}


class LessonPage:
    """`text` belongs in a folder beside `_static`, and `files` are by their path under `_static`.

    One project hands out the answers to another's exercises, so given code is left out where its
    name is among the `exercises`.
    """

    def __init__(self, notebook: NotebookNode, run: Run | None, exercises: Collection[str]) -> None:
        self.files: dict[str, bytes] = {}
        self._name = notebook.metadata.detcourse.chapter
        self._exercises = exercises
        self._results = {demo.cell_id: demo.results for demo in run.demos} if run else {}
        kind = "project" if course.is_project(self._name) else "chapter"
        kind = "not run" if run is None else "shortened" if run.shortened else kind
        heading, _, opening = notebook.cells[0].source.partition("\n")
        notice = _NOTICES[kind] + ("" if course.is_project(self._name) else _SLIDES)
        notice = notice.format(self._name)
        parts = [heading, f'<p class="notice" data-kind="{kind}">{notice}</p>', opening]
        parts += self._cells(notebook.cells[1:-2])  # the last two are about handing in
        self.text = "\n\n".join(parts) + "\n"

    def _cells(self, cells: list[NotebookNode]) -> Iterator[str]:
        marks = [cell.metadata.get("nbgrader", {}) for cell in cells]
        points = {each["grade_id"]: each["points"] for each in marks if "points" in each}
        begun = False  # the code before the first section only imports
        for cell, mark in zip(cells, marks, strict=True):
            name, ours = mark.get("grade_id", ""), cell.metadata.get("detcourse", {})
            if mark.get("grade") or ours.get("instruction"):
                continue
            if cell.cell_type == "markdown":
                begun |= cell.source.startswith("## ")
                yield cell.source
            elif is_demo(cell):
                folded = not begun or cell.metadata.get("jupyter", {}).get("source_hidden")
                caption = title_of(cell)
                caption = f"Code: {caption}" if caption else "Code"
                yield _code(cell.source.partition("\n")[2], caption, "demo", folded=folded)
                yield from map(self._result, self._results.get(cell.id, []))
            elif name == "setup":
                yield _code(cell.source, "Code: the set-up", "demo", folded=True)
            elif ours.get("suspect"):
                yield _code(cell.source, "Yours to repair, if it needs it", "exercise")
            elif mark.get("solution"):
                worth = points[f"test_{name}"]
                caption = f"Your turn: {worth} {'point' if worth == 1 else 'points'}"
                yield _code(cell.source, caption, "exercise")
            elif (given := name.removeprefix("show_")) in self._exercises:
                yield f"*The notebook gives you `{given}`, which is an exercise elsewhere.*"
            else:
                yield _code(cell.source, "Given", "demo")

    def _result(self, result: Result) -> str:
        match result:
            case Printed(text):
                return Markup('<pre class="printed" tabindex="0">{}</pre>').format(text.strip("\n"))
            case Widget(data):
                # A script and not JSON, which a page opened from a file may not fetch.
                text = json.dumps(data, separators=(",", ":"), allow_nan=False)
                script = self._file("js", f"showWidget(document.currentScript, {text});\n".encode())
                return f'<div class="widget"><script defer src="{script}"></script></div>'
            case Figure(mime, content, description, (width, height)):
                suffix = mime.removeprefix("image/").removesuffix("+xml")
                return Markup(
                    '<figure class="result {0}"><a href="{1}" title="Open at full size">'
                    '<img src="{1}" alt="{2}" width="{3}" height="{4}" loading="lazy"></a></figure>'
                ).format(
                    suffix,
                    self._file(suffix, content),
                    " ".join(description.split()),
                    width,
                    height,
                )

    def _file(self, suffix: str, content: bytes) -> str:
        path = f"results/{self._name}/{len(self.files) + 1}.{suffix}"
        self.files[path] = content
        return f"../_static/{path}"


def _code(source: str, caption: str, kind: str, *, folded: bool = False) -> str:
    opening = Markup('<details class="code {}"{}><summary>{}</summary>')
    fence = "~" * 12
    opening = opening.format(kind, "" if folded else " open", caption)
    return f"{opening}\n\n{fence}python\n{source}\n{fence}\n\n</details>"
