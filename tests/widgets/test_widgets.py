"""The widgets as Python objects: students' functions, settings, fallbacks and bad input."""

import base64
import io
import subprocess
import sys

import pytest
import torch
from PIL import Image

from course_lib import metrics, ops
from course_lib.structures import Detections, Targets
from course_lib.widgets import (
    AnchorExplorer,
    AssignmentStepper,
    IouPlayground,
    NmsStepper,
    PrBuilder,
    Rule,
    TopDownPath,
)

BOX, LABEL = torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([0])
ONE, FOUND = Targets(BOX, LABEL), Detections(BOX, torch.ones(1), LABEL)


def ranking(**functions):
    return PrBuilder.from_hits([True, False, False, True, True], objects=4, **functions)


def strict_assignment(**functions):
    return AssignmentStepper(high=0.9, **functions)


def unclamped_iou(a, b):
    shared = (min(a[2], b[2]) - max(a[0], b[0])) * (min(a[3], b[3]) - max(a[1], b[1]))
    return shared / (float(ops.box_area(torch.tensor([a, b])).sum()) - shared)


MISTAKES = [
    (IouPlayground, "iou", unclamped_iou, "for the Apart pair, not 0"),
    (NmsStepper, "nms", lambda b, s, t: s.argsort(), "keeps C, which A suppresses at IoU 0.53"),
    (NmsStepper, "nms", lambda b, s, t: [0], "drops D"),
    (NmsStepper, "nms", lambda b, s, t: ops.nms(b, s, t).flip(0), "best first"),
    (NmsStepper, "batched_nms", lambda b, s, i, t: [], "drops A"),
    (PrBuilder, "match_detections", lambda *_: [True, False, True], "calls rank 3 a hit"),
    (
        ranking,
        "precision_recall",
        lambda hits, n: metrics.precision_recall(hits, 3),
        "recall 0.333 at rank 1, not 0.250",
    ),
    (ranking, "precision_envelope", lambda p: p, "height 0.500 at rank 2, not 0.600"),
    (ranking, "average_precision", lambda p, r: 0.525, "0.5250, not 0.5500"),
    (ranking, "sampled_average_precision", lambda p, r, n: 6 / 11, "101-point AP 0.5455"),
    (
        AnchorExplorer,
        "anchor_shapes",
        lambda sizes, ratios: ops.anchor_shapes(sizes, ratios).flip(1),
        "size 64 at ratio 0.5 (45.25, 90.51), not (90.51, 45.25)",
    ),
    (AnchorExplorer, "anchor_grid", lambda s, g, n: ops.anchor_grid(s, g[::-1], n), "anchor 48 "),
    (AnchorExplorer, "kmeans_step", lambda shapes, centroids: centroids, "in round 1"),
    (
        AssignmentStepper,
        "match_by_threshold",
        lambda iou, low, high: ops.match_by_threshold(iou, high, high),
        "negative, not ignored",
    ),
    (strict_assignment, "force_best_anchors", lambda iou, m: m, "ignored, not positive for"),
]


@pytest.mark.parametrize(("make", "keyword", "wrong", "words"), MISTAKES)
def test_a_mistake_is_located_and_a_right_function_agrees(make, keyword, wrong, words):
    (verdict,) = make(**{keyword: wrong}).verdicts
    assert verdict["status"] == "differs"
    assert words in verdict["message"]

    reference = getattr(ops, verdict["name"], None) or getattr(metrics, verdict["name"])
    (verdict,) = make(**{keyword: lambda *arguments: reference(*arguments)}).verdicts
    assert verdict["status"] == "agrees"
    (verdict,) = make(**{keyword: lambda *arguments: 1 / 0}).verdicts
    assert "ZeroDivisionError" in verdict["message"]
    assert verdict["line"]


@pytest.mark.parametrize(
    "make", [IouPlayground, NmsStepper, PrBuilder, AnchorExplorer, AssignmentStepper]
)
def test_a_notebook_without_a_kernel_gets_a_picture(make):
    widget = make()
    data, _ = widget._repr_mimebundle_()
    assert widget.verdicts == []
    assert "application/vnd.jupyter.widget-view+json" in data
    picture = Image.open(io.BytesIO(base64.b64decode(data["image/png"])))
    assert picture.entropy() > 3


def test_a_widget_is_whole_when_the_browser_first_hears_of_it(monkeypatch):
    announced = []
    monkeypatch.setattr("anywidget.AnyWidget.open", lambda self: announced.append(self.get_state()))
    stepper = NmsStepper()
    (state,) = announced
    assert state["trace"]["kept"] == [0, 1, 3]
    assert state["answered"] == stepper.settings


def test_a_setting_gives_a_new_trace():
    stepper = NmsStepper()
    assert stepper.trace["kept"] == [0, 1, 3]
    stepper.iou_threshold = 0.9
    assert stepper.trace["kept"] == [0, 1, 2, 3, 4]


def test_a_widget_with_no_settings_computes_once():
    """Computing again on closing would run torch in Python's last garbage collection, and abort."""
    calls = []
    path = TopDownPath(top_down=calls.append)
    path.title = "Another title"
    path.close()
    assert len(calls) == 1


def test_a_setting_that_cannot_be_shown_is_explained_and_loses_nothing():
    explorer = AnchorExplorer()
    before = explorer.trace
    explorer.stride = 1
    assert "at most 200,000 anchors" in explorer.verdicts[0]["message"]
    assert explorer.trace == before
    explorer.stride = 32
    assert (explorer.verdicts, explorer.trace["grid"]) == ([], [15, 20])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: IouPlayground((0, 0, 1, 1)), "two boxes"),
        (lambda: IouPlayground((2, 0, 1, 1), (0, 0, 1, 1)), "x1 <= x2"),
        (lambda: IouPlayground(image=torch.zeros(8, 8, 3)), r"\(3, H, W\)"),
        (lambda: NmsStepper(Detections(BOX, torch.tensor([torch.nan]), LABEL)), "finite"),
        (lambda: NmsStepper(FOUND[torch.zeros(10_001).long()]), "at most 10,000"),
        (lambda: NmsStepper(names="AB"), "5 boxes came with 2 names"),
        (lambda: NmsStepper(FOUND, classes=[]), "label 0 has no name"),
        (lambda: NmsStepper().to_html(colour=[1]), "not one of the settings"),
        (lambda: NmsStepper().to_html(score_threshold=range(999)), "at most 500"),
        (lambda: PrBuilder([FOUND, FOUND], [ONE]), "one of each per image"),
        (lambda: PrBuilder(FOUND, ONE[:0]), "no object"),
        (lambda: PrBuilder(FOUND, ONE, label=2), "no object with label 2"),
        (lambda: PrBuilder.from_hits([True, True], 1), "at least 2 objects"),
        (lambda: PrBuilder.from_hits([0.9, 0.2], 2), "True and False"),
        (lambda: PrBuilder.from_hits([1, 0], 2, scores=[0.1, 0.9]), "best first"),
        (lambda: AnchorExplorer(ratios=[]), "at least one size and one ratio"),
        (lambda: AnchorExplorer(shapes=torch.zeros(3, 2)), "positive"),
        (lambda: AssignmentStepper(ONE, BOX[:0]), "needs an anchor"),
        (lambda: AssignmentStepper.from_rules(ONE, BOX, [Rule("R", "", LABEL + 1)]), "outside"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_the_library_imports_without_jupyter():
    modules = "{'anywidget', 'ipywidgets', 'IPython', 'traitlets'}"
    code = f"import sys, course_lib.ops; print({modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
