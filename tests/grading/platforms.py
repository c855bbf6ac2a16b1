"""What Canvas and Moodle do with an upload, restated from their importers' rules."""

import csv
import re
import zipfile


def canvas_gradebook(path):
    """Each assignment's points, and the scores by Canvas's number for the student."""
    with path.open(encoding="utf-8", newline="") as file:
        header, possible, *rows = csv.reader(file)
    assert len(header) > 3 and "Student" in header[0] and "ID" in header[1]
    assert "Section" in header[2]  # the last of the student's columns, where there are no SIS ids
    assert "Points Possible" in possible[0]
    assert all(row[1].isdigit() for row in rows)  # or it would go by the name
    return {
        row[1] or "of": dict(zip(header[3:], row[3:], strict=True)) for row in (possible, *rows)
    }


def canvas_comments(path, uploads):
    """By user: the file's name as they see it, and its content. `uploads` is what they sent."""
    sent = {tuple(re.findall(r"_(\d+)(?=_)", name)[:2]): name for name in uploads}
    found = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            user, attachment = [word for word in name.split("_") if word.isdigit()][:2]
            shown = sent[user, attachment].partition(f"_{attachment}_")[2]
            found[user] = shown, archive.read(name)
    return found


def moodle_gradebook(path):
    """The scores by email."""
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert all(row[0] for row in rows)  # or the row above would get the marks
    return {row[0]: dict(zip(header[2:], row[2:], strict=True)) for row in rows}


def moodle_feedback(path):
    """The pages by participant."""
    found = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            _, participant, *plugin = name.partition("/")[0].split("_", 4)
            assert participant.isdigit() and plugin[:2] == ["assignsubmission", "file"]
            found[participant] = archive.read(name).decode()
    return found
