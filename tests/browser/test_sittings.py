"""A student's JupyterLab over several sittings: restarts, the theme, the keys and the menus."""

import re

import nbformat
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from course_lib.widgets.base.snapshot import NOTE
from detcourse import course, workspace
from tests.browser.drivers import (
    assert_drawn_in_theme,
    button,
    count,
    pixels,
    position,
    ready,
    sentence,
    slide,
)
from tests.browser.jupyterlab import serve

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
TRAINING = """\
from course_lib.data import Scenes
from course_lib.training import load_model, train

train(load_model("yolov2"), Scenes("train", 4), steps=2, batch_size=2, device="cpu");"""
PLAIN_CONTROL = "import ipywidgets\n\nipywidgets.IntSlider()"


def test_a_chapter_reopens_with_its_pictures_after_the_server_restarts(new_page, tmp_path):
    workspace.copy_notebooks(tmp_path / "work")
    path = course.notebook_path(tmp_path / "work", "01_iou")
    chapter = nbformat.read(path, as_version=4)
    chapter.cells += [new_code_cell(TRAINING), new_code_cell(PLAIN_CONTROL)]
    nbformat.write(chapter, path)
    training, control = len(chapter.cells) - 2, len(chapter.cells) - 1

    with serve(tmp_path, student=True) as lab:
        notebook = lab.run_all(new_page(), "01_iou/01_iou.ipynb")
        live = len(list(notebook.widgets()))
        expect(notebook.page.locator(".dc-snapshot:visible")).to_have_count(0)
        notebook.command("docmanager:save")
        assert_only_validate_is_offered(lab, notebook.page)
        notebook.page.close()

    saved = nbformat.read(path, as_version=4)
    widgets = [i for i, cell in enumerate(saved.cells) if NOTE in str(cell.get("outputs"))]
    assert len(widgets) == live > 0
    saved.cells[0].source += "\n"  # its signature no longer holds, as on another machine
    nbformat.write(saved, path.with_name("untrusted.ipynb"))

    with serve(tmp_path, student=True) as lab:
        for name, trusted in ("untrusted", False), ("01_iou", True):
            page = new_page()
            notebook = lab.open(page, f"01_iou/{name}.ipynb")
            assert notebook.cells()[widgets[0]]["metadata"]["trusted"] == trusted
            if trusted:  # JupyterLab has now given up looking for the widgets
                expect(notebook.cell(control)).to_contain_text("model not found")
                error = notebook.cell(control).locator(".jp-OutputArea-output")
                expect(error).to_have_text("", use_inner_text=True)
                advice = error.evaluate("node => getComputedStyle(node, '::before').content")
                assert "run the cells above" in advice
            for index in widgets:
                output = notebook.cell(index).locator(".jp-OutputArea")
                expect(output.locator("img:visible")).to_have_count(1)
                expect(output.locator("img:visible")).to_have_js_property("naturalWidth", 810)
                expect(output).to_contain_text(NOTE, use_inner_text=True)
                expect(output).not_to_contain_text("model not found", use_inner_text=True)
            output = notebook.cell(training).locator(".jp-OutputArea")
            expect(output).to_have_text(re.compile(r"^100%\s+2/2 .*loss"), use_inner_text=True)
            expect(output.locator("img")).to_be_visible()
            page.close()


def assert_only_validate_is_offered(lab, page):
    expect(page.get_by_role("button", name="Validate")).to_be_visible()
    assert nbgrader_commands(page) == []
    expect(page.get_by_text(re.compile("^(Nbgrader|Create Assignment)$"))).to_have_count(0)
    assert page.request.get(f"{lab.url}formgrader?token={lab.token}").status == 404


def nbgrader_commands(page):
    commands = page.evaluate("jupyterapp.commands.listCommands()")
    return [name for name in commands if name.startswith("nbgrader:")]


def test_widgets_keep_up_with_the_theme_the_keys_and_a_kernel_restart(lab, new_page):
    sources = "from course_lib.widgets import *", 'AnchorExplorer(mode="kmeans")', "NmsStepper()"
    cells = [new_code_cell(source) for source in sources]
    nbformat.write(new_notebook(cells=cells, metadata=KERNEL), lab.folder / "sitting.ipynb")
    page = new_page()
    notebook = lab.run_all(page, "sitting.ipynb")
    assert "nbgrader:open-formgrader" in nbgrader_commands(page)  # plain `jupyter lab` keeps all

    notebook.switch_theme("JupyterLab Light")  # the server remembers another test's choice
    kmeans = ready(notebook.cell(1).locator(".dc"))
    kmeans.press("End")
    light = pixels(kmeans)
    notebook.switch_theme("JupyterLab Dark")
    assert_drawn_in_theme(kmeans, "dark")
    assert pixels(kmeans) != light
    notebook.switch_theme("JupyterLab Light")
    assert_drawn_in_theme(kmeans, "light")

    nms = ready(notebook.cell(2).locator(".dc"))
    slider = nms.get_by_role("slider").first
    slider.click()
    value = slider.input_value()
    page.keyboard.press("ArrowRight")
    assert position(nms)[0] == 1
    slider.click()
    page.keyboard.press("Home")
    assert (position(nms)[0], slider.input_value()) == (0, value)
    button(nms, "Reset").click()
    page.keyboard.press("Space")
    button(nms, "Pause").click()

    nms.press("End")
    slide(nms, "iou_threshold", "End")
    expect(nms.locator('[data-count="kept"] b')).to_have_text("5")
    notice = nms.get_by_role("alert")
    expect(notice).to_be_hidden()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    slide(nms, "iou_threshold", "Home")
    expect(notice).to_contain_text("run the cells above and then this one")
    expect(sentence(nms)).to_have_css("opacity", "0.3")
    slide(nms, "iou_threshold", "End")  # the value that the result is for
    expect(notice).to_be_hidden()
    assert count(nms, "kept") == 5
