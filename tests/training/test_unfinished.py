"""A training that is stopped in a notebook."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests.course.notebooks import run_all, text_of

CELLS = {
    "imports": """
import copy, signal
from course_lib.data import Scenes
from course_lib.detectors.catalogue import build_detector
from course_lib.training import evaluate_model, train

def stop_at(step, model, times=1):
    steps = iter(range(1, 99))
    def hook(*_):
        for _ in range(times * (model.training and next(steps) == step)):
            signal.raise_signal(signal.SIGINT)
    model.backbone.register_forward_hook(hook)
    return model

data, options = Scenes("train", 2), dict(steps=3, batch_size=2, device="cpu", progress=False)
model, other = stop_at(2, build_detector("faster_rcnn")), build_detector("yolov1")
""",
    "stopped": "train(model, data, **options)\nscores = evaluate_model(model, data)",
    "scored": "evaluate_model(model, data); evaluate_model(model, data);",
    "copied": "evaluate_model(copy.deepcopy(model), data);",
    "missing": "scores",
    "misspelt": "scroes",
    "unrelated": "evaluate_model(other, data);",
    "finished": "train(model, data, **options)\nevaluate_model(model, data);",
    "impatient": "train(stop_at(2, other, times=2), data, **options)",
    "in stages": """
rcnn = build_detector("rcnn", regions_per_image=4)
rcnn.fit_svms = lambda seen: signal.raise_signal(signal.SIGINT)
train(rcnn, data, **options | {"steps": 1})
""",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    cells = [new_code_cell(source) for source in CELLS.values()]
    for cell in cells[1:]:
        cell.metadata.tags = ["raises-exception"]
    run_all(new_notebook(cells=cells), tmp_path_factory.mktemp("kernel"))
    return {name: cell.outputs for name, cell in zip(CELLS, cells, strict=True)}


@pytest.mark.parametrize(
    ("cell", "how_far"),
    [
        ("stopped", "after step 2 of 3"),
        ("impatient", "after step 1 of 3"),
        ("in stages", "while fitting the SVMs and the regressors"),
    ],
)
def test_stopping_gives_one_sentence(outputs, cell, how_far):
    (error,) = outputs[cell]
    assert error.traceback == [
        f"Training was stopped {how_far}: run this cell again for a finished model."
    ]


@pytest.mark.parametrize("cell", ["scored", "copied"])
def test_a_cell_that_uses_the_model_says_so_once(outputs, cell):
    notice = "unfinished model: its training was stopped after step 2 of 3"
    assert text_of(outputs[cell]).count(notice) == 1


def test_a_name_that_the_stopped_cell_never_defined_is_explained(outputs):
    assert "scores comes from a cell whose training was stopped" in text_of(outputs["missing"])
    assert "stopped" not in text_of(outputs["misspelt"])


@pytest.mark.parametrize("cell", ["unrelated", "finished"])
def test_other_models_and_a_finished_one_get_no_notice(outputs, cell):
    assert outputs[cell] == []
