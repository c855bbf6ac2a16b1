"""`detcourse predict`."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from detcourse.commands.errors import print_error

if TYPE_CHECKING:
    from torch import Tensor

    from course_lib.structures import Detections

_OTHER_PICTURES = (".avif", ".dng", ".gif", ".heic", ".heif", ".pgm", ".ppm")
_COCO_FILE = re.compile(r"(?:COCO_\w+_)?([0-9]{12})\.jpg")  # pycocotools knows it by its number


def predict(
    model: Annotated[str, Argument(help="A detector's name, detr-r50, or a checkpoint's path.")],
    images: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    out: Annotated[Path, Option(help="The folder for the drawings.")] = Path("predictions"),
    min_score: Annotated[float, Option(min=0, max=1, help="Draw boxes from this score up.")] = 0.5,
    coco: Annotated[
        Path | None, Option(help="Also write every detection to this new COCO results file.")
    ] = None,
    draw: Annotated[bool, Option(help="Draw each image. --no-draw is much quicker.")] = True,
    device: Annotated[str | None, Option(help="cuda, mps or cpu. By default, the best.")] = None,
) -> None:
    """Find the objects in images, and draw them. No existing file is ever replaced."""
    from course_lib.data import read_image, write_coco_results
    from course_lib.training import detect, load_model, pick_device

    paths = _image_files(images)
    if coco is not None and coco.exists():
        raise FileExistsError(f"{coco} exists already: give --coco the name of a new file")
    detector = load_model(model).to(pick_device(device))
    if draw:
        out.mkdir(parents=True, exist_ok=True)
    if coco is not None:
        coco.parent.mkdir(parents=True, exist_ok=True)

    results: dict[Path, Detections] = {}
    for path in paths:
        try:
            image = read_image(path)
        except (ValueError, OSError) as error:  # one bad file must not cost the others
            print_error(error)
            continue
        (results[path],) = detect(detector, [image])
        shown = results[path][results[path].scores >= min_score]
        counts = Counter(detector.classes[label] for label in shown.labels.tolist())
        found = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        line = f"{path}: {found or f'nothing scores {min_score:g} or more'}"
        if draw:
            endings = (f"-{n}" if n > 1 else "" for n in itertools.count(1))
            names = (out / f"{path.stem}-boxes{ending}.png" for ending in endings)
            drawing = next(name for name in names if not name.exists())
            _draw(image, shown, detector.classes, drawing)
            line += f" -> {drawing}"
        typer.echo(line)

    if coco is not None and results:
        categories = detector.category_ids or range(len(detector.classes))
        named = _file_names(list(results))
        ids = [int(match[1]) if (match := _COCO_FILE.fullmatch(n)) else n for n in named]
        write_coco_results(coco, list(results.values()), ids, categories, detector.classes, named)
        typer.echo(f"Wrote {sum(map(len, results.values())):,} detections to {coco}")
    if len(results) < len(paths):
        raise typer.Exit(1)


def _image_files(arguments: list[Path]) -> list[Path]:
    """The files named and the images in the folders named, each once."""
    from course_lib.data.formats.files import IMAGE_SUFFIXES, with_suffix

    files: dict[Path, Path] = {}
    for path in arguments:
        entries = sorted(path.glob("[!.]*")) if path.is_dir() else []
        inside = with_suffix(entries, *IMAGE_SUFFIXES)
        unread = with_suffix(entries, *_OTHER_PICTURES)
        folders = [entry for entry in entries if entry.is_dir() and entry.name != "__MACOSX"]
        for why, left in [
            ("is a folder", folders),
            ("is not JPEG, PNG, BMP, WebP or TIFF", unread),
        ]:
            if left:
                more = f" ({len(left) - 1:,} more)" if len(left) > 1 else ""
                typer.echo(f"note: {left[0]} {why}, and was left out{more}", err=True)
        if not inside and not path.is_file():
            raise FileNotFoundError(f"{path} is not an image file, or a folder with images in it")
        for file in inside or [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _file_names(paths: list[Path]) -> list[str]:
    """Files' names, or their paths if names repeat."""
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else [path.as_posix() for path in paths]


def _draw(image: Tensor, found: Detections, classes: tuple[str, ...], path: Path) -> None:
    from matplotlib.figure import Figure

    from course_lib.plots import show_detections

    height, width = image.shape[1:]
    longer = max(height, width)
    # Eight inches keep tags in proportion; the resolution keeps a large photo's own pixels.
    dpi = max(longer, 768) / 8
    figure = Figure((max(8 * width / longer, 1 / dpi), max(8 * height / longer, 1 / dpi)), dpi=dpi)
    show_detections(image, found, classes, min_score=0, ax=figure.add_axes((0, 0, 1, 1)))
    with TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:  # whole, or not at all
        figure.savefig(draft := Path(folder, path.name))
        draft.replace(path)
