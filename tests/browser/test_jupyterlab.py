import shutil
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.browser.drivers import (
    DRIVERS,
    assert_drawn_in_theme,
    button,
    count,
    drive,
    position,
    sentence,
    slide,
)

SOLUTIONS = Path(__file__).parents[2] / "solutions"

STUDENT = """\
from course_lib import ops
from course_lib.widgets import *

def pair_iou(a, b):
    return ops.pair_iou(a, b) / 2

def nms(boxes, scores, iou_threshold):
    if iou_threshold > 0.9:
        return scores[99]
    return scores.argsort(descending=True)"""

ARGUMENTS = {"IouPlayground": "iou=pair_iou", "NmsStepper": "nms=nms"}
NAMES = sorted(DRIVERS, key="AssignmentStepper".__eq__)  # the last also serves to test the keys
CELLS = [STUDENT, *(f"{name}({ARGUMENTS.get(name, '')})" for name in NAMES)]


def test_every_widget_works_with_a_live_kernel(lab, new_page):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [new_code_cell(source) for source in CELLS]
    nbformat.write(new_notebook(cells=cells, metadata=kernel), lab.folder / "widgets.ipynb")
    page = new_page()
    notebook = lab.run_all(page, "widgets.ipynb")
    assert {output["output_type"] for output in notebook.outputs()} == {"display_data"}

    seen = []
    for widget in notebook.widgets():
        seen.append(drive(widget))
        if seen[-1] == "IouPlayground":
            student_follows_the_drag(widget)
        if seen[-1] == "NmsStepper":
            student_fails_and_the_widget_goes_on(widget)
    assert seen == NAMES

    # With a cell selected, these keys would delete it, add cells and move the selection.
    button(widget, "Reset").click()
    for key in "d", "d", "a", "b", "m", "ArrowRight":
        page.keyboard.press(key)
    assert position(widget)[0] == 1
    assert [(cell["cell_type"], cell["source"]) for cell in notebook.cells()] == [
        ("code", source) for source in CELLS
    ]
    page.keyboard.press("Escape")
    page.keyboard.press("b")
    expect(page.locator(f'.jp-Cell[data-windowed-list-index="{len(CELLS)}"]')).to_be_attached()

    expect(page.locator(".dc-stale, .dc-snapshot:visible")).to_have_count(0)
    notebook.switch_theme("JupyterLab Dark")
    for widget in notebook.widgets():
        assert_drawn_in_theme(widget, "dark")


def student_follows_the_drag(widget):
    yours = widget.locator('[data-row="your pair_iou"] .dc-big')
    expect(yours).to_contain_text("≠")
    reference = float(widget.locator('[data-row="IoU"] .dc-big').inner_text())
    assert abs(float(yours.inner_text().split()[0]) - reference / 2) < 1e-3


def student_fails_and_the_widget_goes_on(widget):
    verdict = widget.locator(".dc-verdict")
    expect(verdict).to_contain_text("Your nms raised IndexError")
    expect(verdict.locator("code")).to_have_text("nms, line 9:  return scores[99]")
    assert count(widget, "kept") == 5
    slide(widget, "iou_threshold", "Home")
    expect(verdict).to_contain_text("Your nms keeps C, which A suppresses at IoU 0.53")
    button(widget, "Show me").click()
    expect(sentence(widget)).to_contain_text("C is suppressed as a copy of A")


def test_the_first_chapter_runs_and_its_widgets_work(lab, new_page):
    shutil.copytree(SOLUTIONS / "01_iou", lab.folder / "01_iou")
    notebook = lab.run_all(new_page(), "01_iou/01_iou.ipynb")
    assert [output for output in notebook.outputs() if output["output_type"] == "error"] == []
    seen, verdicts = set(), set()
    for widget in notebook.widgets():
        seen.add(drive(widget))
        statuses = "all => all.map(verdict => verdict.dataset.status)"  # one read: they may change
        verdicts.update(widget.locator(".dc-verdict").evaluate_all(statuses))
    assert "IouPlayground" in seen
    assert "agrees" in verdicts
