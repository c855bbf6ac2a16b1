import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex

from course_lib.data import Scenes
from course_lib.plots import (
    class_color,
    compare_with_labels,
    contact_sheet,
    draw_boxes,
    show_detections,
    show_image,
    show_targets,
)
from course_lib.plots.images import MAX_TAGS
from course_lib.structures import Detections, Targets

BLANK = torch.zeros(3, 60, 80, dtype=torch.uint8)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn_tags(ax):
    ax.figure.canvas.draw()
    return [tag for tag in ax.texts if tag.place is not None]


@pytest.mark.parametrize(
    "image",
    [BLANK + 255, torch.ones(3, 60, 80, requires_grad=True), torch.ones(60, 80, dtype=torch.bool)],
)
def test_an_image_spans_the_coordinates_that_boxes_use(image):
    ax = show_image(image)
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 80), (60, 0))
    assert ax.images[0].to_rgba(ax.images[0].get_array()).min() == 1


def test_thousands_of_boxes_are_one_collection_and_move_no_limits():
    ax = show_image(BLANK)
    draw_boxes(ax, torch.tensor([[-10.0, 5, 200, 30]]).repeat(3000, 1), ["x"] * 3000)
    (outlines,) = ax.collections
    assert len(outlines.get_paths()) == 3000 and len(ax.texts) == MAX_TAGS
    corners = outlines.get_paths()[0].vertices[:4]
    assert corners.tolist() == [[-10, 5], [200, 5], [200, 30], [-10, 30]]
    assert ax.get_xlim() == (0, 80)


@pytest.mark.parametrize("dpi", [50, 150])
def test_tags_stay_inside_the_picture_and_apart(dpi):
    ax = show_image(BLANK)
    ax.figure.set_dpi(dpi)
    draw_boxes(ax, [[0, 0, 80, 60], [76, 0, 80, 4], [500, 0, 510, 9]], ["all", "corner", "outside"])
    for _ in range(2):
        draw_boxes(ax, [[20, 20, 50, 40]] * 10, ["pedestrian 0.99"] * 10)
    tags = drawn_tags(ax)
    assert [tag.get_text() for tag in tags[:3]] == ["all", "corner", "pedestrian 0.99"]
    assert 6 <= len(tags) <= 10
    extents = [tag.get_window_extent() for tag in tags]
    assert all(ax.bbox.contains(*e.min) and ax.bbox.contains(*e.max) for e in extents)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


@pytest.mark.parametrize("kind", ["png", "svg"])
def test_text_is_never_read_as_mathematics(kind):
    text = r"$\not_maths{$"
    ax = show_image(BLANK, title=text)
    draw_boxes(ax, [[5, 20, 30, 30]], [text])
    ax.figure.savefig(io.BytesIO(), format=kind, bbox_inches="tight")
    assert [tag.get_text() for tag in drawn_tags(ax)] == [text]


def test_detections_are_filtered_ranked_and_coloured_by_class():
    boxes = torch.tensor([[5.0, 10, 20, 20], [30, 30, 50, 50], [60, 10, 70, 20]])
    found = Detections(boxes, torch.tensor([0.5, 0.9, 0.1]), torch.tensor([0, 1, 1]))
    ax = show_detections(BLANK, found, ["cat", "dog"])
    assert [tag.get_text() for tag in drawn_tags(ax)] == ["dog 0.90", "cat 0.50"]
    colors = [to_hex(color).upper() for color in ax.collections[0].get_edgecolor()]
    assert colors == [class_color(1), class_color(0)]
    assert drawn_tags(show_detections(BLANK, found, ["cat", "dog"], min_score=0.95)) == []


@pytest.mark.parametrize(("objects", "shown"), [(0, []), (2, [1, 2]), (5, [1, 2, 0])])
def test_labels_are_compared_with_as_many_of_the_best_detections(objects, shown):
    boxes = torch.tensor([[0.0, 1, 9, 7], [10, 1, 19, 7], [20, 1, 29, 7]])
    found = Detections(boxes, torch.tensor([0.01, 0.03, 0.02]), torch.tensor([1, 1, 1]))
    targets = Targets(boxes[:1].repeat(objects, 1), torch.zeros(objects, dtype=torch.int64))
    figure = compare_with_labels(BLANK, targets, found, ["$\\nothing$", "_cat", "unused"])
    figure.canvas.draw()
    left, right = (ax.collections[0].get_paths() for ax in figure.axes)
    assert len(left) == objects
    assert [path.vertices[0, 0] for path in right] == [10 * index for index in shown]
    named = [text.get_text() for legend in figure.legends for text in legend.get_texts()]
    assert named == (["$\\nothing$", "_cat"] if objects else [])


def test_a_contact_sheet_shows_each_image_with_its_objects():
    scenes = Scenes(length=3, size=32)
    figure = contact_sheet(scenes, count=10, columns=2)
    for ax, (image, targets) in zip(figure.axes, scenes, strict=True):
        assert np.array_equal(ax.images[0].get_array(), image.permute(1, 2, 0))
        assert [tag.get_text() for tag in ax.texts] == [scenes.classes[k] for k in targets.labels]


def test_mismatched_arguments_are_explained():
    ax, box = show_image(BLANK), torch.tensor([[0.0, 0, 9, 9]])
    with pytest.raises(ValueError, match=r"\(3, H, W\)"):
        show_image(BLANK.permute(1, 2, 0))
    with pytest.raises(ValueError, match=r"\(N, 4\)"):
        draw_boxes(ax, torch.zeros(4, 5))
    with pytest.raises(ValueError, match="2 labels"):
        draw_boxes(ax, box, ["a", "b"])
    with pytest.raises(ValueError, match="2 colors"):
        draw_boxes(ax, box, colors=["red", "blue"])
    with pytest.raises(ValueError, match="label 4"):
        show_targets(BLANK, Targets(box, torch.tensor([4])), ["cat"])


@pytest.mark.filterwarnings("error")
def test_a_tag_borrows_the_characters_that_the_usual_font_lacks():
    name = "class \N{MATHEMATICAL SCRIPT CAPITAL A}"  # in a font that comes with matplotlib
    ax = show_image(BLANK)
    draw_boxes(ax, torch.tensor([[10.0, 20, 50, 50]]), [name])
    ax.figure.savefig(io.BytesIO())
    assert ax.texts[0].place is not None
    ax.set_title(name)
    with pytest.warns(UserWarning, match="missing from"):
        ax.figure.savefig(io.BytesIO())


def test_an_inside_out_box_looks_wrong():
    def pixels(box, labels=None):
        ax = show_image(BLANK)
        draw_boxes(ax, [box], labels)
        tags = [tag.get_text() for tag in drawn_tags(ax)]
        return np.array(ax.figure.canvas.buffer_rgba()), tags

    right = pixels([10, 20, 50, 40])[0]
    for box in [50, 20, 10, 40], [10, 40, 50, 20]:
        assert (pixels(box)[0] != right).any(axis=-1).sum() > 1000
        assert pixels(box, ["eye"])[1] == ["eye: inside out"]
