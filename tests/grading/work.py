"""Submissions of chapter 2, made by editing its notebook as a student might."""

import json
import re
import textwrap

from detcourse import course

CHAPTER = "02_nms"


def _load(folder, chapter):
    notebook = json.loads(course.notebook_path(folder, chapter).read_bytes())
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    return notebook


def _marks(cell):
    return cell["metadata"].get("nbgrader", {})


class Work:
    def __init__(self, chapter=CHAPTER, *, solved=True):
        self.notebook = _load(course.NOTEBOOKS, chapter)
        self.cells = self.notebook["cells"]
        for cell, full in zip(self.cells, _load(course.SOLUTIONS, chapter)["cells"], strict=True):
            if solved and _marks(cell).get("solution"):
                code = re.sub(r" *### (BEGIN|END) SOLUTION\n?", "", full["source"])
                cell["source"] = code if cell["cell_type"] == "code" else ESSAY

    def index(self, grade_id):
        return [_marks(cell).get("grade_id") for cell in self.cells].index(grade_id)

    def cell(self, grade_id):
        return self.cells[self.index(grade_id)]

    def write(self, grade_id, source):
        self.cell(grade_id)["source"] = textwrap.dedent(source).strip()
        return self

    def swap(self, grade_id, old, new):
        cell = self.cell(grade_id)
        assert old in cell["source"]
        cell["source"] = cell["source"].replace(old, new)
        return self

    def begin(self, name, code):
        """Put `code` at the start of an answer's body."""
        cell = self.cell(name)
        head, quotes, body = cell["source"].rpartition('"""\n')
        lines = textwrap.indent(textwrap.dedent(code).strip(), "    ")
        cell["source"] = f"{head}{quotes}{lines}\n{body}"
        return self

    def add(self, source, after="setup", kind="code"):
        cell = {"cell_type": kind, "metadata": {}, "source": textwrap.dedent(source).strip()}
        cell["id"] = f"added-{len(self.cells)}"
        cell |= {"outputs": [], "execution_count": None} if kind == "code" else {}
        self.cells.insert(self.index(after) + 1 if after else len(self.cells), cell)
        return self

    def delete(self, *grade_ids):
        for grade_id in grade_ids:
            del self.cells[self.index(grade_id)]
        return self

    def strip(self):
        self.notebook["metadata"] = {}
        for cell in self.cells:
            cell["metadata"] = {}
            del cell["id"]
        return self

    def through_colab(self):
        """Colab writes an older format, with ids of its own in the metadata, and lists of lines."""
        self.notebook |= {"nbformat_minor": 0, "metadata": {"colab": {"provenance": []}}}
        for number, cell in enumerate(self.cells):
            del cell["id"]
            cell["metadata"] = {"id": f"Xq{number}", "colab": {"base_uri": "https://localhost/"}}
            cell["source"] = cell["source"].splitlines(keepends=True)
        return self

    def through_vs_code(self):
        """On Windows it can keep CRLF inside a cell, and it leaves an empty cell at the end."""
        self.cells.append({"cell_type": "code", "metadata": {}, "source": "", "id": "last"})
        for cell in self.cells:
            cell["metadata"]["vscode"] = {"languageId": "python"}
            cell["source"] = cell["source"].replace("\n", "\r\n").splitlines(keepends=True)
        return self

    def __bytes__(self):
        return json.dumps(self.notebook, indent=1, ensure_ascii=False).encode()


ESSAY = "Neighbours overlap, so NMS drops them. Raise its threshold."
QUESTION = "busy_shop"
POINTS = {
    _marks(cell)["grade_id"].removeprefix("test_"): _marks(cell)["points"]
    for cell in Work().cells
    if _marks(cell).get("grade") and cell["cell_type"] == "code"
}
FULL = sum(POINTS.values())


def unsorted_nms():
    return Work().swap(
        "nms", "scores.argsort(descending=True, stable=True)", "torch.arange(len(scores))"
    )


def hand_in(folder, student, files, chapter=CHAPTER):
    """`files` is one piece of work, or several by their names."""
    path = folder.path("submitted", chapter, student)
    path.mkdir(parents=True, exist_ok=True)
    for name, work in (files if isinstance(files, dict) else {f"{chapter}.ipynb": files}).items():
        (path / name).write_bytes(bytes(work))
    return path
