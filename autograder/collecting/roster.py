"""Read a class list: your own, Canvas's gradebook, or Moodle's participants or worksheet."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograder.collecting.dates import parse_time
from autograder.collecting.students import Person, is_valid_id, split_name
from autograder.collecting.tables import Row, read_table

# By what `--column` calls each: headings without case, spaces or punctuation, the best first.
_HEADINGS = {
    "id": "studentid studentnumber studentno sisuserid idnumber orgdefinedid 学号 學號 "
    "username sisloginid login userid id",
    "email": "email emailaddress 邮箱 郵箱 电子邮件 電子郵件",
    "first": "firstname givenname first",
    "last": "lastname surname familyname last",
    "name": "fullname name studentname student 姓名",
    "canvas": "lmsuserid canvasid canvasuserid",
    "participant": "identifier",
    "time": "timestamp submitted submittedat lastmodifiedsubmission",
    "status": "status",
}
_NEVER_IDS = {"section", "group", "groups", "grade", "lastmodifiedgrade", "feedbackcomments"}
_SUM = re.compile(r"(totals?|sum|count|average|mean|number|of|students|[合总總][计計]|人|\d)+")
_EXTENSION = re.compile(r"Extension granted until:? (.+?)(?: - |$)")

Columns = dict[str, list[int]]


def read_roster(
    path: Path, encoding: str = "utf-8-sig", named: Mapping[str, str] | None = None
) -> list[Person]:
    """`named` says what columns with other headings are, as in {"id": "Matrikel"}."""
    named = named or {}
    if unknown := named.keys() - _HEADINGS.keys():
        raise ValueError(f"--column takes {', '.join(_HEADINGS)}, not {min(unknown)}")
    headings = {role: words.split() for role, words in _HEADINGS.items()}
    headings |= {role: [_heading(heading)] for role, heading in named.items()}
    known = {heading for words in headings.values() for heading in words}
    table = read_table(path, encoding, lambda cells: len(known.intersection(map(_heading, cells))))
    (_, header), *below = table or [(1, [])]
    rows = [(line, cells) for line, cells in below if _heading("".join(cells)) and cells != header]
    try:
        columns = _columns(header, rows, headings, named)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None

    dates = [cells[at] for _, cells in rows for at in columns["time"] if at < len(cells)]
    dates = list({date.partition(" ")[0]: date for date in dates}.values())
    listed = []
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ValueError(
                    "more cells than the header has; put a name with a comma in quotes"
                )
            if person := _person(cells, columns, dates):
                listed.append((line, person))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    if not listed:
        raise ValueError(f"{path} lists no students")
    return _each_once(path, listed)


def _heading(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def _columns(
    header: Sequence[str],
    rows: Sequence[Row],
    headings: Mapping[str, Sequence[str]],
    named: Mapping[str, str],
) -> Columns:
    """Where each thing is. The error completes a sentence that starts with the file's name."""
    names = list(map(_heading, header))
    columns = {
        role: [at for word in words for at, name in enumerate(names) if name == word]
        for role, words in headings.items()
    }
    found = f"Its header is: {', '.join(filter(None, header))[:300]}"
    for role, heading in named.items():
        if not columns[role]:
            raise ValueError(f"has no column called {heading}. {found}")
    if "sisloginid" in names and "id" in names and not columns["canvas"]:  # Canvas's own export
        columns["canvas"] = [names.index("id")]
    if names[:1] == ["timestamp"] and "time" not in named:  # when a form was filled in
        columns["time"] = [at for at in columns["time"] if at]
    if columns["id"]:
        return columns

    if columns["participant"] and not (columns["name"] or columns["email"]):
        raise ValueError(
            "names nobody, as Moodle's worksheet does under anonymous marking. Reveal the "
            "identities, then download the worksheet and the zip again; formgrader hides names"
        )
    advice = "Name the column of ids, as in --column id=HEADING"
    if not columns["email"]:
        raise ValueError(f"needs a header with an id or an email. {advice}. {found}")
    for at, name in enumerate(names):
        cells = {row[at] for _, row in rows if at < len(row) and row[at]}
        unknown = name not in _NEVER_IDS and not any(name in words for words in headings.values())
        if unknown and len(cells) == len(rows) > 0 and not columns["participant"]:
            email = header[columns["email"][0]]
            raise ValueError(f"may have ids under {header[at]!r} or under {email!r}. {advice}")
    return columns


def _person(cells: Sequence[str], columns: Columns, dates: Sequence[str]) -> Person | None:
    def values(role: str) -> list[str]:
        return [cells[at] for at in columns[role] if at < len(cells) and cells[at]]

    def value(role: str) -> str:
        return next(iter(values(role)), "")

    email = value("email")
    ids = [_unwrap(each) for each in values("id") if each != email]
    ids += [email.partition("@")[0]] if email and not ids else []
    first, last = value("first"), value("last")
    if value("name") and not last:
        first, last = split_name(value("name"))
    name = f"{first} {last}".strip()
    words = [_heading(cell) for cell in cells if any(map(str.isalpha, cell))]
    if not (ids or name) or name == "Test Student" or "pointspossible" in words:  # Canvas's own
        return None
    if words and all(map(_SUM.fullmatch, words)):
        return None
    if not ids:
        raise ValueError(f"{name} has no id and no email")
    if re.fullmatch(r"\d[.,]\d+[Ee]\+\d+", ids[0]):
        raise ValueError(f"a spreadsheet has rounded the id {ids[0]}; format that column as text")
    if not is_valid_id(ids[0]):
        raise ValueError(f"the id {ids[0]!r} cannot be the name of a folder")
    extension = _EXTENSION.search(value("status"))
    return Person(
        id=ids[0],
        first_name=first,
        last_name=last,
        email=email,
        lms_user_id=_unwrap(value("canvas")),
        aliases=tuple(each for each in ids[1:] if each != _unwrap(value("canvas"))),
        participant=re.sub(r"\D", "", value("participant")),
        timestamp=parse_time(value("time"), dates) if value("time").strip("-") else None,
        extension=parse_time(extension[1]) if extension else None,
    )


def _unwrap(cell: str) -> str:
    """An id as it was before a spreadsheet or Brightspace had it: '007, ="007", 7.0 and #007."""
    return re.sub(r"""^'(\d+)$|^="(.*)"$|^(\d+)[.,]0+$|^#(.+)$""", r"\1\2\3\4", cell)


def _each_once(path: Path, listed: Sequence[tuple[int, Person]]) -> list[Person]:
    """Drop repeated rows. Two emails that differ only after the @ stand whole as the ids."""
    emails = defaultdict(set)
    for _, person in listed:
        emails[person.id.casefold()].add(person.email.casefold())
    people: dict[str, tuple[int, Person]] = {}
    for line, person in listed:
        if len(emails[person.id.casefold()]) > 1 and person.email.startswith(f"{person.id}@"):
            person = replace(person, id=person.email)
        first_line, first = people.setdefault(person.id.casefold(), (line, person))
        if first != person:
            raise ValueError(f"{path}, line {line}: {person.id} is also on line {first_line}")
    return [person for _, person in people.values()]
