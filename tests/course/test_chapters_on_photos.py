"""The first chapters' sections on the aquarium. "Run All" covers them without the photos."""

import ast

import matplotlib.pyplot as plt
import nbformat
import pytest
import torch

from autograder.checks.notebook import DEMO_MARK
from course_lib import ops
from detcourse import course


@pytest.fixture
def section(real_data, monkeypatch, capsys):
    """Run a solution's answers and that section, and give its variables and printed lines."""
    monkeypatch.setenv("DETCOURSE_DATA", str(real_data))
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))

    def section(chapter):
        cells = nbformat.read(course.notebook_path(course.SOLUTIONS, chapter), 4).cells
        start, end = (
            next(n for n, cell in enumerate(cells) if cell.source.startswith(heading))
            for heading in ("## On real photographs", "## Bug hunt")
        )
        names = {}
        for number, cell in enumerate(cells[:end]):
            if cell.cell_type != "code":
                continue
            is_answer = not cell.source.startswith(DEMO_MARK) and "def " in cell.source
            for statement in ast.parse(cell.source).body:
                source = ast.unparse(statement)
                is_import = isinstance(statement, ast.Import | ast.ImportFrom)
                if number > start or is_answer or is_import or is_handed_over(statement):
                    exec(source, names)
        printed = capsys.readouterr().out
        assert len(names["photos"]) == 127 and "stand in" not in printed
        return names, [" ".join(line.split()) for line in printed.splitlines()]

    return section


def is_handed_over(statement):
    return isinstance(statement, ast.Assign) and "autograder.yours(" in ast.unparse(statement)


def test_anchors_cover_the_aquarium_as_chapter_4_says(section):
    names, lines = section("04_anchors")
    assert lines[-2:] == ["Faster R-CNN's 32% 41% 41% 41% 41%", "k-means 45% 73% 90% 94% 95%"]
    boxes, shapes = names["held_out"], names["clustered"]
    whole_grid = ops.box_iou(boxes, ops.anchor_grid(shapes, (16, 16), 64)).amax(dim=1)
    torch.testing.assert_close(names["best_anchor_iou"](boxes, shapes, 64), whole_grid)
