"""What every format's labels go through: comparison with the images, then a look at each box."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from course_lib.data.class_names import plain_name
from course_lib.data.labelled import Corners, LabelledDataset, LabelledImage
from course_lib.data.photos import read_header
from course_lib.data.problems import Report

_SLACK = 1.0  # pixels: VOC counts from 1, and exporters round

# The EXIF orientations that swap width and height: where a stored point (x, y) is shown in an
# upright image that is w wide and h high.
_TURNS: dict[int, Callable[[float, float, int, int], tuple[float, float]]] = {
    5: lambda x, y, w, h: (y, x),
    6: lambda x, y, w, h: (w - y, x),
    7: lambda x, y, w, h: (w - y, h - x),
    8: lambda x, y, w, h: (y, h - x),
}


def _in_order(x1: float, y1: float, x2: float, y2: float) -> Corners:
    if x1 <= x2 and y1 <= y2:
        return x1, y1, x2, y2
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _is_inside(box: Corners, size: tuple[int, int]) -> bool:
    return min(box) >= -_SLACK and box[2] <= size[1] + _SLACK and box[3] <= size[0] + _SLACK


def _fit_to_file(image: LabelledImage, path: Path, report: Report) -> None:
    height, width, orientation = read_header(path)
    stated, boxes = image.size, [row.box for row in image.objects]
    if image.fractional:
        boxes = [(a * width, b * height, c * width, d * height) for a, b, c, d in boxes]
    elif stated is not None and stated != (height, width):
        turn = _TURNS.get(orientation)
        if not (turn and stated == (width, height) and all(_is_inside(b, stated) for b in boxes)):
            raise ValueError(
                f"the image is {width} × {height}{' once turned by its EXIF tag' if turn else ''}, "
                f"but {image.source.name} was written for {stated[1]} × {stated[0]}"
            )
        boxes = [
            _in_order(*turn(*b[:2], width, height), *turn(*b[2:], width, height)) for b in boxes
        ]
        report.note(path, "labelled without its EXIF rotation; the boxes were turned with it")
    image.objects = [row._replace(box=box) for row, box in zip(image.objects, boxes, strict=True)]
    image.size, image.fractional = (height, width), False


def check_images(dataset: LabelledDataset, report: Report) -> None:
    """Read each image's header: take its size, and put its boxes into its upright pixels."""
    for image in dataset.images:
        if image.path == image.source:
            report.note(image.source, "no label file; read as an image without objects")
        if image.path:
            with report.reading(image.path):
                _fit_to_file(image, image.path, report)
    for path, count in Counter(image.path for image in dataset.images).items():
        if path and count > 1:
            report.note(path, f"the labels give this image {count} times, and each one counts")


def check_missing(dataset: LabelledDataset, tell: Callable[[Path, str], None]) -> None:
    """Tell of the images without a file, as an error or as a note."""
    missing = defaultdict(list)
    for image in dataset.images:
        if image.path is None:
            missing[image.source].append(image.name)
    for source, names in missing.items():
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        tell(source, f"no image file for {names[0]}{others}")


def check_boxes(dataset: LabelledDataset, report: Report) -> None:
    """Note what looks like a slip of the labeller's hand. Only backward corners are changed."""
    in_pixels = [image for image in dataset.images if image.objects and not image.fractional]
    if in_pixels and all(max(row.box) <= 2 for image in in_pixels for row in image.objects):
        report.error(in_pixels[0].source, "all boxes look like fractions, but must be in pixels")
    for image in dataset.images:
        seen = set()
        for index, row in enumerate(image.objects):
            box, notes = _in_order(*row.box), []
            if box != row.box:
                image.objects[index] = row._replace(box=box)
                notes.append("the box's corners are the wrong way round; they were swapped")
            if box[0] == box[2] or box[1] == box[3]:
                notes.append("the box has no area; it was kept")
            if image.size and not _is_inside(box, image.size):
                notes.append("the box reaches outside the image; it was kept")
            if (box, row.label) in seen:
                notes.append("the box repeats an earlier one; both were kept")
            seen.add((box, row.label))
            for note in notes:
                report.note(image.source, note, row.place)


def check_classes(dataset: LabelledDataset, where: Path, report: Report) -> None:
    """Give each class a one-line name of its own, since models and results are matched by name."""
    used = Counter(row.label for image in dataset.images for row in image.objects)
    ids = dataset.category_ids
    names = [" ".join(name.split()) or str(i) for name, i in zip(dataset.classes, ids, strict=True)]
    spellings: dict[str, str] = {}
    # Roboflow adds an unused parent category, often under the name of a real one.
    for label in sorted(range(len(names)), key=lambda label: (not used[label], -label)):
        name = names[label]
        if (first := spellings.get(plain_name(name))) is None:
            spellings[plain_name(name)] = name
        elif names.count(name) > 1:
            names[label] = f"{name} (id {ids[label]})"
            report.note(where, f"two classes are named {name!r}; one is now {names[label]!r}")
        else:
            report.note(where, f"{first!r} and {name!r} look alike, but count as two classes")
    dataset.classes = tuple(names)
