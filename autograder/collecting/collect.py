"""Sort a delivery of files by student."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath

from nbgrader.api import Gradebook

from autograder.classroom.folder import ClassFolder, Progress, quietly
from autograder.collecting.archives import Entry, open_delivery
from autograder.collecting.filenames import Directory, Sender, read_path
from autograder.collecting.roster import Person, under_known_ids
from autograder.collecting.storage import Filed, Files, file_away, filed_participant
from autograder.grading.intake import TIMESTAMP, is_litter


@dataclass
class Collection:
    filed: dict[str, Filed] = field(default_factory=dict)  # by student
    missing: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)  # known from before the first roster
    untimed: list[str] = field(default_factory=list)  # though there is a due date
    unmatched: list[tuple[str, str]] = field(default_factory=list)  # a file, and why
    escaping: list[str] = field(default_factory=list)  # files that point outside their folder


def collect(
    folder: ClassFolder,
    chapter: str,
    source: Path,
    *,
    roster: Sequence[Person] = (),
    due: datetime | None = None,
    progress: Progress = quietly,
) -> Collection:
    """Copy each student's notebooks in. A submission that they replace moves to replaced/."""
    master = folder.master(chapter)
    if folder.root.is_relative_to(source.resolve()):
        raise ValueError(f"{source} holds the class folder; name the submissions alone")
    result = Collection()
    with folder.locked(), folder.gradebook() as gradebook, open_delivery(source) as entries:
        assignment = gradebook.update_or_create_assignment(
            chapter, **({"duedate": due} if due else {})
        )
        due = assignment.duedate
        known = [
            Person(s.id, s.first_name or "", s.last_name or "", s.email or "", s.lms_user_id or "")
            for s in gradebook.students
        ]
        roster = under_known_ids(roster, known)
        for person in roster:
            _enrol(gradebook, person)
        if roster and not folder.settings.has_roster:
            folder.settings.has_roster = True
            folder.settings.save(folder.root)
            result.unlisted = sorted({each.id for each in known} - {each.id for each in roster})

        senders = _sort_by_sender(
            entries, chapter, {person.id for person in [*known, *roster]}, result
        )
        owners = _identify(senders, roster, known, folder.settings.has_roster, result)
        for person, theirs in progress(owners.items(), len(owners)):
            _enrol(gradebook, person)
            files = [file for sender in theirs for file in senders[sender]]
            participant = max(each.number if each.system == "moodle" else "" for each in theirs)
            earlier = filed_participant(folder, chapter, person.id)
            if earlier and participant not in ("", earlier, person.participant):
                why = (
                    f"{person.id} was participant {earlier}, so this may be a namesake; "
                    "give Moodle's grading worksheet as the roster"
                )
                result.unmatched += [(entry.name, why) for entry, _ in files]
                continue
            timestamp, remarks = person.timestamp, []
            if timestamp is None and any(sender.late for sender in theirs):
                timestamp = due and due + timedelta(seconds=1)  # Canvas does not say by how much
                counted = "counted as one second late" if due else "no due date is set"
                remarks = [f"Canvas marks it late ({counted})"]
            result.filed[person.id] = file_away(
                folder, master, person.id, files, timestamp, remarks, participant
            )
            timed = (folder.path("submitted", chapter, person.id) / TIMESTAMP).exists()
            if due and not timed and all(sender.system != "canvas" for sender in theirs):
                result.untimed.append(person.id)
        everyone = {student.id for student in gradebook.students}
    result.missing = sorted(everyone - set(folder.submitters(chapter)))
    return result


def _enrol(gradebook: Gradebook, person: Person) -> None:
    details = {
        key: value
        for key in ("first_name", "last_name", "email", "lms_user_id")
        if (value := getattr(person, key))
    }
    gradebook.update_or_create_student(person.id, **details)


def _sort_by_sender(
    entries: Sequence[Entry], chapter: str, students: set[str], result: Collection
) -> dict[Sender, Files]:
    result.escaping = [entry.name for entry in entries if entry.escapes]
    entries = [entry for entry in entries if not entry.escapes and not is_litter(entry.path)]
    work = [entry.path for entry in entries if _may_be_work(entry.path)]
    depth = _wrapping(work, chapter, students)
    senders: dict[Sender, Files] = defaultdict(list)
    for entry in entries:
        if depth and entry.path.parts[:-1][:depth] != work[0].parts[:depth]:
            result.unmatched.append((entry.name, "it is not a notebook"))
            continue
        sender, name = read_path(PurePosixPath(*entry.path.parts[depth:]), chapter)
        loose = len(entry.path.parts) == depth + 1 and sender and sender.system == "plain"
        if sender is None:
            result.unmatched.append((entry.name, "its name does not say whose it is"))
        elif loose and not _may_be_work(name):
            result.unmatched.append((entry.name, "it is not a notebook"))
        elif name.name != TIMESTAMP or sender.system == "plain":  # a student may upload any name
            senders[sender].append((entry, name))
    return senders


def _may_be_work(path: PurePosixPath) -> bool:
    return ".ipynb" in path.name.lower() or path.suffix.lower() == ".zip"


def _wrapping(paths: Sequence[PurePosixPath], chapter: str, students: set[str]) -> int:
    """How many folders wrap the whole delivery, as when somebody zips the folder of submissions."""
    depth = 0
    while True:
        senders = [read_path(PurePosixPath(*path.parts[depth:]), chapter)[0] for path in paths]
        named = {sender for sender in senders if sender}
        if any(each.system != "plain" or each.name in students for each in named):
            return depth
        heads = {path.parts[depth] for path in paths}
        if len(heads) != 1 or any(len(path.parts) == depth + 1 for path in paths):
            return depth if len(named) > 1 and None not in senders else 0
        depth += 1


def _identify(
    senders: dict[Sender, Files],
    roster: Sequence[Person],
    known: Sequence[Person],
    closed: bool,
    result: Collection,
) -> dict[Person, list[Sender]]:
    """Give each sender to one student, or to nobody: a guess could give away another's marks."""
    directories = Directory(roster), Directory(known)
    numbers = defaultdict(set)
    for sender in senders:
        numbers[sender.system, sender.name.casefold()].add(sender.number)

    owners: dict[str, tuple[Person, list[Sender]]] = {}
    for sender, files in senders.items():
        namesake = len(numbers[sender.system, sender.name.casefold()]) > 1
        if closed:
            found = directories[0].find(sender) or directories[1].find(sender)
        else:
            found = directories[1].numbered(sender) or {sender.as_person(numbered=namesake)}
        if len(found) == 1:
            person = next(iter(found))
            owners.setdefault(person.id, (person, []))[1].append(sender)
        else:
            ids = " or ".join(sorted(person.id for person in found))
            why = f"it could be from {ids}" if found else "nobody on the roster fits"
            result.unmatched += [(entry.name, why) for entry, _ in files]

    for person, theirs in list(owners.values()):
        if len({sender.number for sender in theirs if sender.number}) > 1:
            del owners[person.id]
            why = f"several senders fit {person.id}"
            result.unmatched += [(entry.name, why) for each in theirs for entry, _ in senders[each]]
    return dict(owners.values())
