"""Where the course's notebooks are: inside the installed package, or beside it in a checkout."""

from collections.abc import Sequence
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

NOTEBOOKS = ROOT / "notebooks"
SOLUTIONS = ROOT / "solutions"
SLIDES = ROOT / "slides"

QUIET_KERNEL = ["--IPKernelApp.log_level=ERROR"]
"""For a kernel that a command starts, which would warn that its loopback link is not encrypted."""


def lessons() -> list[str]:
    """The chapters, then the projects."""
    return sorted(path.stem for path in NOTEBOOKS.glob("*/*.ipynb"))


def chapters() -> list[str]:
    return [name for name in lessons() if not is_project(name)]


def projects() -> list[str]:
    return [name for name in lessons() if is_project(name)]


def is_project(lesson: str) -> bool:
    return lesson.startswith("p")


def find_chapter(given: str, names: Sequence[str] | None = None) -> str:
    """The chapter with this name or number, among `names` or else the course's own."""
    names = chapters() if names is None else names
    if given in names:
        return given
    match [name for name in names if name.startswith(f"{given:0>2}_")]:
        case [name]:
            return name
        case []:
            raise ValueError(f"there is no chapter {given}; choose from {', '.join(names)}")
        case several:
            raise ValueError(f"chapter {given} could be {' or '.join(several)}; give its name")


def notebook_path(folder: Path, chapter: str) -> Path:
    """nbgrader's layout, which every folder of chapters follows."""
    return folder / chapter / f"{chapter}.ipynb"
