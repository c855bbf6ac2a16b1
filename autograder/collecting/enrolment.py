"""Keep the class's students, and their numbers on the platforms, in step with what comes in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from nbgrader.api import Gradebook, Student

from autograder.classroom.folder import ClassFolder
from autograder.classroom.origins import Origin
from autograder.classroom.register import Register
from autograder.collecting.directory import Directory
from autograder.collecting.students import Person, is_valid_id, under_known_ids


@dataclass
class Enrolment:
    times: dict[str, datetime | None]  # of submission, by student
    unlisted: list[str] = field(default_factory=list)  # known from before the first roster
    extended: list[str] = field(default_factory=list)


def class_directory(folder: ClassFolder, gradebook: Gradebook, register: Register) -> Directory:
    people = [
        Person(
            each.id,
            first_name=each.first_name or "",
            last_name=each.last_name or "",
            email=each.email or "",
            lms_user_id=each.lms_user_id or "",
            aliases=tuple(register.aliases.get(each.id, ())),
        )
        for each in gradebook.students
    ]
    return Directory(people, [*folder.chapters(), *register.ignored])


def find_student(folder: ClassFolder, name: str) -> str:
    """The id of the one student who has this id, email or full name."""
    with folder.gradebook() as gradebook:
        return one_student(
            class_directory(folder, gradebook, folder.register()), name, closed=True
        ).id


def one_student(directory: Directory, name: str, closed: bool) -> Person:
    found = {name} & directory.people.keys() or directory.with_id(name) | directory.named(name)
    if len(found) == 1:
        return directory.people[found.pop()]
    if found:
        raise ValueError(f"{name} could be {' or '.join(sorted(found))}; give the id")
    if closed or not is_valid_id(name):
        raise ValueError(f"the class has no student {name}; add them with `collect --roster`")
    return Person(name)


def enrol_roster(
    folder: ClassFolder,
    gradebook: Gradebook,
    register: Register,
    chapter: str,
    roster: Sequence[Person],
) -> Enrolment:
    """Remember what a roster says."""
    known, notes = class_directory(folder, gradebook, register).people, register.chapter(chapter)
    numbers = {student: number for number, student in notes.participants.items()}
    class_ = [replace(each, participant=numbers.get(each.id, "")) for each in known.values()]
    named = () if folder.settings.has_roster else _named_alike(folder, roster, class_)
    roster = under_known_ids(roster, class_, named)
    result = Enrolment({person.id: person.timestamp for person in roster})
    for person in roster:
        _enrol(gradebook, person)
        aliases = [*register.aliases.get(person.id, []), *person.aliases]
        register.aliases |= {person.id: list(dict.fromkeys(aliases))} if aliases else {}
        if person.participant:
            notes.participants[person.participant] = person.id
        if person.extension and person.extension > notes.granted.get(person.id, datetime.min):
            notes.granted[person.id] = person.extension  # once, so that `extend` has the last word
            notes.extensions[person.id] = max(
                person.extension, notes.extensions.get(person.id, datetime.min)
            )
            result.extended.append(person.id)
        if person.timestamp:
            notes.times[person.id] = max(person.timestamp, notes.times.get(person.id, datetime.min))
    folder.discard_feedback(chapter, result.extended)
    if roster and not folder.settings.has_roster:
        folder.settings.has_roster = True
        folder.settings.save(folder.root)
        result.unlisted = sorted(known.keys() - {each.id for each in roster})
    return result


def _named_alike(
    folder: ClassFolder, roster: Sequence[Person], known: Sequence[Person]
) -> list[tuple[str, str]]:
    """Before its first roster a class's students are file names, so match them as files are."""
    directory, pairs = Directory(roster, folder.chapters()), []
    for old in known:
        name = f"{old.first_name} {old.last_name}".strip()
        fit = directory.fit(name or old.id.removesuffix(f"_{old.lms_user_id}"))
        pairs += [(new, old.id) for new in fit.possible if fit.sure]
    return pairs


def learn(
    gradebook: Gradebook, register: Register, chapter: str, origin: Origin, people: Sequence[Person]
) -> None:
    """Keep the platform's number for a student: it tells a namesake, and the upload needs it."""
    for person in people:
        _enrol(gradebook, person)
    if len(people) != 1:
        return
    (person,) = people
    if origin.platform == "canvas" and origin.name != "anon" and not person.lms_user_id:
        if not gradebook.db.query(Student).filter_by(lms_user_id=origin.number).count():
            gradebook.update_or_create_student(person.id, lms_user_id=origin.number)
    elif origin.platform == "moodle":
        participants = register.chapter(chapter).participants
        if person.id not in participants.values():
            participants.setdefault(origin.number, person.id)
    elif origin.platform == "brightspace":
        register.owners[platform_key(origin)] = [person.id]


def forget(
    gradebook: Gradebook, register: Register, chapter: str, origin: Origin, student: str, name: str
) -> None:
    """Undo `learn`, and the alias `name`, for a sender who was not this student after all."""
    participants = register.chapter(chapter).participants
    if origin.platform == "canvas":
        mistaken = gradebook.db.query(Student).filter_by(id=student, lms_user_id=origin.number)
        mistaken.update({"lms_user_id": None})
        gradebook.db.commit()
    elif origin.platform == "moodle" and participants.get(origin.number) == student:
        del participants[origin.number]
    elif name in register.aliases.get(student, []):
        register.aliases[student].remove(name)


def platform_key(origin: Origin) -> str:
    return f"{origin.platform} {origin.number} {origin.name}"


def _enrol(gradebook: Gradebook, person: Person) -> None:
    details = {
        key: value
        for key in ("first_name", "last_name", "email", "lms_user_id")
        if (value := getattr(person, key))
    }
    gradebook.update_or_create_student(person.id, **details)
