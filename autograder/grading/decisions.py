"""What an instructor decides about one student: an extension, or that a note is dealt with."""

from collections.abc import Collection
from datetime import datetime

from autograder.classroom.folder import ClassFolder
from autograder.grading.totals import Standing, settle, standings


def extend(folder: ClassFolder, chapter: str, student: str, until: datetime | None) -> Standing:
    """Give a student their own due date, or with None take it away."""
    with folder.locked():
        with folder.gradebook() as gradebook:
            due = gradebook.update_or_create_assignment(chapter).duedate
        if until and due and until <= due:
            raise ValueError(f"{chapter} is due at {due:%Y-%m-%d %H:%M} UTC; give a later time")
        with folder.editing_register() as register:
            extensions = register.chapter(chapter).extensions
            extensions.pop(student, None)
            extensions |= {student: until} if until else {}
        folder.discard_feedback(chapter, [student])
        everyone = settle(folder, folder.master(chapter))
    return next(each for each in everyone if each.student == student)


def resolve(folder: ClassFolder, chapter: str, students: Collection[str] | None) -> list[Standing]:
    """Take these students, or all, off "Needs a look" until something new is found."""
    with folder.locked(), folder.editing_register() as register:
        listed = [s for s in standings(folder, folder.master(chapter), students) if s.open_notes]
        for standing in listed:
            notes = map(standing.fingerprint, standing.notes)
            register.chapter(chapter).resolved[standing.student] = list(notes)
    return listed
