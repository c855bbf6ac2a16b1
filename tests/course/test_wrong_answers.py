"""A chapter with wrong or unusual answers, in a real kernel."""

import nbformat
from nbformat.v4 import new_code_cell

from autograder.checks.notebook import DEMO_MARK
from detcourse import course
from tests.course.notebooks import run_all, text_of


def chapter_1(**bodies):
    notebook = nbformat.read(course.notebook_path(course.SOLUTIONS, "01_iou"), 4)
    for cell in notebook.cells:
        if body := bodies.get(cell.metadata.get("nbgrader", {}).get("grade_id")):
            cell.source = f"{cell.source.partition('### BEGIN SOLUTION')[0]}{body}"
    return notebook


def test_run_all_reaches_the_end_and_demos_follow_the_answers(tmp_path):
    notebook = chapter_1(flip_boxes="return boxes[99]", box_iou="return torch.zeros(3)")
    later = [
        "def box_iou(a, b): return torch.full((len(a), len(b)), 0.25)",
        f"{DEMO_MARK}\nprint(iou(torch.ones(1, 4), torch.ones(1, 4)))",
        f"{DEMO_MARK}\nautograder.checks.notebook.is_wrong.clear()\n1 / 0",
    ]
    notebook.cells += map(new_code_cell, later)
    notebook.cells[-1].metadata.tags = ["raises-exception"]
    outputs = run_all(notebook, tmp_path)
    assert [o.ename for o in outputs if o.output_type == "error"] == ["ZeroDivisionError"]
    text = text_of(outputs)
    assert "Your flip_boxes raised an error here" in text
    assert "This demo stopped" in text
    assert "box_iou: not right yet" in str(outputs).replace("</code>", "")
    assert "is not right yet" in text_of(notebook.cells[-2].outputs)
    assert "0.2500" in text_of(notebook.cells[-2].outputs)


def test_under_nbgrader_answers_find_what_demos_define_and_wrong_ones_raise(tmp_path, monkeypatch):
    monkeypatch.setenv("NBGRADER_EXECUTION", "validate")
    notebook = chapter_1(
        flip_boxes="return boxes",
        box_iou="return table_of(boxes1, boxes2)",
    )
    helper = f"""{DEMO_MARK}
print("never shown")
def table_of(a, b):
    rows = [[ops.pair_iou(x, y) for y in b.tolist()] for x in a.tolist()]
    return torch.tensor(rows).reshape(len(a), len(b))"""
    setup = next(n for n, c in enumerate(notebook.cells) if "skip_demos" in c.source)
    notebook.cells.insert(setup + 1, new_code_cell(helper))
    notebook.cells.append(new_code_cell("print('plt' in globals())"))
    for cell in notebook.cells:
        cell.metadata.tags = ["raises-exception"]
    outputs = run_all(notebook, tmp_path)
    assert [o.evalue.split()[0] for o in outputs if o.output_type == "error"] == ["flip_boxes"]
    assert "box_iou passes" in text_of(outputs)
    assert [o.text for o in outputs if o.output_type == "stream"] == ["False\n"]
