"""`detcourse upgrade`: on the released notebooks, and across editions of a small chapter."""

import json
import os
import random
from pathlib import Path

import nbformat
import pytest
from typer.testing import CliRunner

from autograder.editions import record
from detcourse import builder, course
from detcourse.cli import app
from detcourse.upgrading import notes
from detcourse.upgrading.files import BACKUPS
from tests.course import release
from tests.course.release import answer_cells, parse, save


def as_saved(notebook):
    return json.dumps(notebook).encode()


def without_metadata(notebook):
    cells = [cell | {"metadata": {}} for cell in notebook["cells"]]
    return as_saved(notebook | {"cells": cells, "metadata": {}})


def with_moved_ids(notebook):
    notebook = parse(without_metadata(notebook)) | {"nbformat_minor": 0}
    for cell in notebook["cells"]:
        cell["metadata"]["id"] = cell.pop("id")
    return as_saved(notebook)


def with_new_ids(notebook):
    cells = [cell | {"id": f"Xq{n}"} for n, cell in enumerate(notebook["cells"])]
    return as_saved(notebook | {"cells": cells})


def stripped(notebook):
    return without_metadata(parse(with_new_ids(notebook)))


def from_windows(notebook):
    cells = [cell | {"source": cell["source"].replace("\n", "\r\n")} for cell in notebook["cells"]]
    text = json.dumps(notebook | {"cells": cells}, indent=1, ensure_ascii=False)
    return text.replace("\n", "\r\n").encode("utf-8-sig")


EDITORS = [as_saved, without_metadata, with_moved_ids, with_new_ids, stripped, from_windows]
each_editor = pytest.mark.parametrize("editor", EDITORS)


def run(*paths):
    return CliRunner().invoke(app, ["upgrade", *map(str, paths)])


def upgraded(notebook, folder, editor=as_saved):
    """Upgrade twice. The result must be valid, the old file kept and the second run idle."""
    path = folder / "work.ipynb"
    path.write_bytes(before := editor(notebook))
    result = run(path)
    assert result.exit_code == 0, result.output
    assert before in [backup.read_bytes() for backup in (folder / BACKUPS).iterdir()]
    after, backups = path.read_bytes(), sorted((folder / BACKUPS).iterdir())
    assert "already has the current text" in run(path).output
    assert (path.read_bytes(), sorted((folder / BACKUPS).iterdir())) == (after, backups)

    notebook = parse(after)
    ids = [cell["id"] for cell in notebook["cells"]]
    assert len(set(ids)) == len(ids)
    nbformat.validate(nbformat.from_dict(notebook))
    for cell in notebook["cells"]:
        cell["source"] = cell["source"].replace("\r\n", "\n")
    return notebook


def texts(notebook):
    return [cell["source"] for cell in notebook["cells"]]


def current(chapter):
    return parse(course.notebook_path(course.NOTEBOOKS, chapter).read_bytes())


@pytest.mark.parametrize("editor", [as_saved, stripped])
@pytest.mark.parametrize("chapter", release.chapters())
def test_a_released_notebook_becomes_todays_text_with_every_answer_in_its_cell(
    chapter, editor, tmp_path
):
    work, wanted = release.answered(chapter), current(chapter)
    for name, cell in answer_cells(work).items():
        answer_cells(wanted)[name]["source"] = cell["source"]
        if editor is as_saved:  # a student's cell keeps what other tools have stored in it
            answer_cells(wanted)[name]["metadata"]["slideshow"] = cell["metadata"]["slideshow"]
    result = upgraded(work, tmp_path, editor)
    cells = [cell for cell in result["cells"] if not cell["source"].startswith("**Upgrade note")]
    assert [(c["source"], c["metadata"]) for c in cells] == [
        (c["source"], c["metadata"]) for c in wanted["cells"]
    ]
    assert result["metadata"] == wanted["metadata"]


@pytest.mark.parametrize("chapter", release.chapters())
def test_the_record_holds_every_released_cell(chapter):
    known = {(entry.text, entry.old_id) for entry in record.Record.read(chapter).entries}
    cells = release.released(chapter)["cells"]
    assert {(record.digest(cell["source"]), cell["id"]) for cell in cells} <= known


def exercise(name, description):
    body = f'def {name}(boxes):\n    """{description}"""\n    return boxes'
    words = f"## On {name}\n\nThe words on {name}."
    return f'{words}\n\n```python exercise="{name}" points=1\n{body}\n```\n\n'


def lesson(edition):
    """The second edition rewrites text, swaps two exercises, and adds an exercise and a demo."""
    word = {1: "old", 2: "new", 3: "newest"}[edition]
    first = exercise("nms", f"The {word} rule.")
    second = exercise("box_iou", f"The {word} overlap.")
    added = exercise("batched_nms", "By class.") + '```python demo="added"\nprint(3)\n```\n\n'
    return (
        f"# A chapter\n\nThe {word} opening.\nIts second line.\n\n"
        f"```python setup=true\nimport autograder  # {word}\n```\n\n"
        '```python demo="settings"\nTRAIN = True\n```\n\n'
        f'```python demo="picture"\nprint("{word}")\nSIZE = 1\n```\n\n'
        f"A {word} remark.\n\n\nAnother {word} remark.\n\n"
        '```python demo="steady"\nprint(2)\n```\n\n'
        + (first + second if edition == 1 else second + added + first)
        + f"## Written question\n\nWhy, in {word} words?\n\n"
        '<!-- #region question="why" points=1 -->\nBecause.\n<!-- #endregion -->\n\n'
        f"## The {word} end\n"
    )


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Three editions, built one after another in one folder: each one's files."""
    root = tmp_path_factory.mktemp("checkout")
    (root / "lessons").mkdir()
    editions = {}
    for edition in 1, 2, 3:
        (root / "lessons" / "02_nms.md").write_text(lesson(edition))
        files = builder.build(root)
        editions[edition] = {path.relative_to(root): text for path, text in files.items()}
        install(editions[edition], root)
    return editions


def install(files, root):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")


@pytest.fixture
def edition(checkout, tmp_path, monkeypatch):
    """Install an edition, and get its student notebook. The second is installed at first."""
    monkeypatch.setattr(course, "NOTEBOOKS", tmp_path / "notebooks")
    monkeypatch.setattr(record, "RECORDS", tmp_path / "autograder/editions/records")

    def switch(number):
        install(checkout[number], tmp_path)
        return current("02_nms")

    return switch


@pytest.fixture
def work(edition):
    """The first edition's notebook, with the second edition installed."""
    notebook = edition(1)
    edition(2)
    return notebook


def find(notebook, words):
    (index,) = [n for n, text in enumerate(texts(notebook)) if words in text]
    return index


def edit(notebook, old, new, within=None):
    cell = notebook["cells"][find(notebook, within or old)]
    cell["source"] = cell["source"].replace(old, new)
    return cell["source"]


def add(notebook, below, source, kind="code", **more):
    cell = {"cell_type": kind, "metadata": {}, "source": source, **more}
    cell["id"] = f"mine{len(notebook['cells'])}"
    cell = {"outputs": [], "execution_count": None} | cell if kind == "code" else cell
    notebook["cells"].insert(find(notebook, below) + 1, cell)


def answer(notebook, name, body):
    return edit(notebook, "raise NotImplementedError()", body, within=f"def {name}(")


@each_editor
def test_an_untouched_notebook_becomes_the_new_one(work, editor, tmp_path):
    assert upgraded(work, tmp_path, editor) == current("02_nms")


@each_editor
def test_answers_are_kept_and_a_changed_description_is_pointed_out(work, edition, editor, tmp_path):
    code, words = answer(work, "nms", "return 'é'"), edit(work, "YOUR ANSWER HERE", "As $x<1$.")
    for number, description in (2, "The new rule."), (3, "The newest rule."):
        fresh = edition(number)
        work = upgraded(work, tmp_path, editor)
        cells = answer_cells(work)
        assert (cells["nms"]["source"], cells["why"]["source"]) == (code, words)
        note = texts(work)[find(work, code) - 1]
        assert description in note
        assert set(texts(work)) - set(texts(fresh)) == {code, words, note}
        assert len(work["cells"]) == len(fresh["cells"]) + 1


@each_editor
def test_added_cells_keep_their_place_outputs_and_attachments(work, editor, tmp_path):
    picture = {"a.png": {"image/png": "AAAA"}}
    printed = [{"output_type": "stream", "name": "stdout", "text": "1\n"}]
    add(work, "A old remark", "![](attachment:a.png)", "markdown", attachments=picture)
    add(work, "Another old remark", "a raw cell", "raw")
    add(work, 'run_tests("nms"', "print(nms(1))", outputs=printed, execution_count=4)
    add(work, "YOUR ANSWER HERE", "My reasons.", "markdown")
    result = upgraded(work, tmp_path, editor)
    assert find(result, "attachment:") == find(result, "A new remark") + 1
    assert find(result, "a raw cell") == find(result, "Another new remark") + 1
    assert find(result, "print(nms(1))") == find(result, 'run_tests("nms"') + 1
    assert find(result, "My reasons.") == find(result, "YOUR ANSWER HERE") + 1
    assert result["cells"][find(result, "attachment:")]["attachments"] == picture
    assert result["cells"][find(result, "print(nms(1))")]["outputs"] == printed
    assert len(result["cells"]) == len(current("02_nms")["cells"]) + 4


@each_editor
def test_a_helper_stays_above_an_answer_that_has_moved_up(work, editor, tmp_path):
    add(work, "The words on nms", "import math")
    add(work, "import math", "def helper():\n    return math.pi")
    add(work, 'run_tests("nms"', "boxes = nms(1)")  # box_iou's `boxes` is its own argument
    answer(work, "nms", "return helper()")
    answer(work, "box_iou", "return boxes * helper()")
    result = upgraded(work, tmp_path, editor)
    order = ["import math", "def helper", "boxes * helper", "return helper()", "boxes = nms(1)"]
    assert sorted(order, key=lambda words: find(result, words)) == order


@each_editor
def test_an_edit_stays_in_place_or_under_a_note_if_the_course_changed_too(
    work, edition, editor, tmp_path
):
    settings = edit(work, "TRAIN = True", "TRAIN = False")
    both = [
        edit(work, "SIZE = 1", "SIZE = 2"),
        edit(work, "The old opening.", "The old opening, which I doubt."),
    ]
    for number in 2, 3:
        fresh = edition(number)
        work = upgraded(work, tmp_path, editor)
        assert texts(work)[find(work, "TRAIN =")] == settings
        assert [texts(work)[find(work, text) - 1] for text in both] == [notes.KEPT] * 2
        rest = [text for text in texts(work) if text not in (*both, notes.KEPT)]
        assert rest == [text.replace("TRAIN = True", "TRAIN = False") for text in texts(fresh)]
        assert texts(work).count(notes.KEPT) == 2


@each_editor
def test_an_import_added_to_the_set_up_still_runs(work, editor, tmp_path):
    mine = edit(work, "# old", "# old\nimport numpy")
    result = upgraded(work, tmp_path, editor)
    new, theirs = (result["cells"][find(result, text)] for text in ("autograder  # new", mine))
    assert find(result, mine) == find(result, "autograder  # new") + 2
    assert new["metadata"]["nbgrader"]["grade_id"] == "setup"
    assert theirs["cell_type"] == "code"
    assert "nbgrader" not in theirs["metadata"]


@each_editor
def test_words_typed_around_the_courses_prose_are_carried_without_it(work, editor, tmp_path):
    edit(work, "A old remark.", "A old remark.\n\nI guess five.")
    edit(work, "Another old remark.", "Important!\nAnother old remark.")
    result = upgraded(work, tmp_path, editor)
    assert set(texts(result)) - set(texts(current("02_nms"))) == {"I guess five.", "Important!"}
    assert find(result, "A new remark") < find(result, "I guess") < find(result, "Important")


@each_editor
def test_no_stub_comes_back_to_replace_an_answer_in_another_cell(work, editor, tmp_path):
    del work["cells"][find(work, "def nms(")]
    answer(work, "box_iou", "return 1\n\n\ndef nms(boxes):\n    return 2")
    result = upgraded(work, tmp_path, editor)
    assert "return 2" in texts(result)[find(result, "def nms(")]


def test_a_duplicated_answer_cell_is_kept_as_an_added_one(work, tmp_path):
    answer(work, "nms", "return 1")
    original = work["cells"][find(work, "def nms(")]
    add(work, "def nms(", "def nms(boxes):\n    return 2", metadata=original["metadata"])
    result = upgraded(work, tmp_path)
    assert find(result, "return 2") == find(result, "return 1") + 1
    assert "nbgrader" not in result["cells"][find(result, "return 2")]["metadata"]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_was_typed_survives_any_mess(work, edition, seed, tmp_path):
    draw, cells, typed = random.Random(seed), work["cells"], []
    retired = set(texts(work)) - set(texts(current("02_nms")))
    for number in range(8):
        at, words = draw.randrange(len(cells)), f"typed_{number}_"
        source = cells[at]["source"]
        cut = draw.choice([0, len(source), draw.randrange(len(source) + 1)])
        cut = 0 if "typed" in source else cut
        match draw.choice(["edit", "replace", "copy", "move", "delete"]):
            case "edit":
                cells[at]["source"] = f"{source[:cut]}\n{words}\n{source[cut:]}"
            case "copy":
                cells.insert(at, cells[at] | {"source": words, "id": words})
            case "replace" if "typed" not in source:
                cells[at]["source"] = words
            case "delete" if "typed" not in source:
                del cells[at]
                continue
            case _:
                cells.insert(draw.randrange(len(cells)), cells.pop(at))
                continue
        typed.append(words)
    for number in 2, 3:
        edition(number)
        work = upgraded(work, tmp_path, draw.choice(EDITORS))
        assert ["".join(texts(work)).count(words) for words in typed] == [1] * len(typed)
        assert not [text for text in texts(work) if text in retired]


def test_backups_are_numbered_and_in_a_folder_that_the_grader_skips(tmp_path):
    path = course.notebook_path(tmp_path, "02_nms")
    for notebook in release.released("02_nms"), release.answered("02_nms"):
        assert run(save(notebook, path)).exit_code == 0
    first, second = sorted(file for file in tmp_path.rglob("*.*") if file.parent.name == BACKUPS)
    assert parse(first.read_bytes()) == release.released("02_nms")
    assert parse(second.read_bytes()) == release.answered("02_nms")
    assert [file for file in path.parent.iterdir() if not file.name.startswith(".")] == [path]


@pytest.mark.parametrize("moment", range(4))
def test_an_interruption_leaves_the_notebook_whole(work, moment, tmp_path, monkeypatch):
    path = save(work, tmp_path / "work.ipynb")
    before, steps = path.read_bytes(), iter(range(4))

    def interruptible(function):
        def call(*arguments):
            if next(steps) == moment:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interruptible(os.fsync))
        patch.setattr(Path, "replace", interruptible(Path.replace))
        assert run(path).exit_code != 0
    assert path.read_bytes() == before
    assert "upgraded" in run(path).output


def test_a_save_during_the_upgrade_is_not_overwritten(work, tmp_path, monkeypatch):
    path = save(work, tmp_path / "work.ipynb")
    monkeypatch.setattr(os, "fsync", lambda _: path.write_text("saved by the editor"))
    assert "was saved just now" in run(path).output
    assert path.read_text() == "saved by the editor"


@pytest.mark.parametrize("editor", [as_saved, without_metadata])
def test_a_later_edition_is_not_taken_back(edition, editor, tmp_path):
    (path := tmp_path / "work.ipynb").write_bytes(before := editor(edition(3)))
    edition(2)
    assert "install the latest detcourse" in run(path).output
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "is empty"),
        ('{"cells": [', "truncated or damaged"),
        ("print(1)", "not a notebook"),
        ('{"cells": []}', "not a chapter of this course"),
        ('{"cells": [], "nbformat": 5}', "Jupyter's format 5"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 cannot be read"),
        ('{"cells": [], "metadata": {"detcourse": {"format": 2}}}', "newer detcourse"),
        ('{"cells": [], "metadata": {"detcourse": {"chapter": "99_x"}}}', "detcourse lacks"),
    ],
)
def test_a_bad_file_is_named_and_left_alone_and_the_rest_are_upgraded(content, complaint, tmp_path):
    (bad := tmp_path / "bad.ipynb").write_text(content)
    result = run(bad, save(release.answered("02_nms"), tmp_path / "good.ipynb"))
    assert result.exit_code == 1
    assert f"error: {bad} " in result.output
    assert complaint in result.output
    answers = len(answer_cells(release.released("02_nms")))
    assert f"good.ipynb: upgraded, with {answers} answers and 0 other cells" in result.output
    assert bad.read_text() == content
