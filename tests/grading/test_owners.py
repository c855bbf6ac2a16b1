"""Whose file is it? Examples, and random classes full of namesakes and overlapping ids."""

import random
from pathlib import PurePosixPath

import pytest

from autograder.collecting.archives import Entry
from autograder.collecting.directory import Directory
from autograder.collecting.filenames import read_names
from autograder.collecting.owners import Owners, group_by_sender
from autograder.collecting.roster import read_roster
from autograder.collecting.students import Person
from tests.grading.classes import tree
from tests.grading.work import CHAPTER

PEOPLE = [
    Person("1001", "Wei", "Chen", "chen@x.edu"),
    Person("1002", "Lily", "Chen", "lchen2@x.edu"),
    Person("lchen", "Leo", "Chen"),
    Person("2021001", "", "张伟"),
    Person("2021004", "", "王芳"),
    Person("2021003", "José", "Müller"),
    Person("2", "Ann", "Lee"),
    Person("hw1", "Hal", "Wu"),
    Person("li1", "Li", "Wei"),
    Person("li2", "Wei", "Li"),
]


def owners_of(names, people, participants=None):
    entries = [Entry(name, 0, bytes) for name in names]
    read = read_names([PurePosixPath(name) for name in names], CHAPTER)
    senders = group_by_sender(list(zip(entries, read, strict=True)))
    Owners(Directory(people, [CHAPTER]), participants or {}, closed=True).find(senders)
    assert all(bool(each.why) != bool(each.owners) for each in senders)
    return {each.label: each.owners[0].id if each.owners else None for each in senders}


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("1001.ipynb", "1001"),
        ("Lily_Chen_hw1.ipynb", "1002"),
        ("HW 2 - chen, lily (1).ipynb", "1002"),
        ("Copy of LilyChen_02_nms-1.ipynb.txt", "1002"),
        ("1001_Wei.ipynb", "1001"),
        ("chen@x.edu.ipynb", "1001"),
        ("Chen/1002.ipynb", "1002"),
        ("lchen2/any thing.ipynb", "1002"),
        ("2021001张伟.ipynb", "2021001"),
        ("王芳_第一次作业.ipynb", "2021004"),
        ("Jose_Muller_hw1.ipynb", "2021003"),
        ("hw/Jose\u0301 Mu\u0308ller/01_iou.ipynb", "2021003"),
        ("Li_Wei_li2.ipynb", "li2"),
        ("chen.ipynb", None),  # one student's email, and the name of three
        ("Lily.ipynb", None),
        ("lchen_2.ipynb", None),
        ("Lily_Chen_1001.ipynb", None),
        ("Mary_Ann_Lee.ipynb", None),
        ("Li_Wei.ipynb", None),
        ("1001/1002.ipynb", None),
        ("1001_1002.ipynb", None),
        ("hw_2.ipynb", None),
        ("hw1.ipynb", None),
        ("张伟伟.ipynb", None),
        ("stranger_1001_77_a.ipynb", None),  # Canvas's numbers are not the university's
    ],
)
def test_a_name_is_one_students_only_if_all_of_it_is(name, owner):
    assert owners_of([name], PEOPLE) == {name: owner}


FIRST = ["Wei", "Li", "Lily", "Alan", "Ann", "Mary Ann", "Anna", "José", "Jose", "Chen", "Jo-Ann"]
LAST = ["Chen", "Li", "Wei", "Lee", "Alee", "Turing", "Alan", "de la Cruz", "Cruz", "O'Neil"]


def random_class(draw, size):
    """Ids, logins and the platforms' numbers are each unique, but share the same few values."""
    numbers = [draw.sample(range(1, 3 * size), size) for _ in range(4)]
    people, logins = [], set()
    for sis, canvas, moodle, brightspace in zip(*numbers, strict=True):
        first, last = draw.choice(FIRST), draw.choice(LAST)
        a, b = (
            "".join(filter(str.isascii, n.lower().split()[-1])).strip("'") for n in (first, last)
        )
        b = b.replace("'", "")
        login = draw.choice([a, b, f"{a}.{b}", f"{a}_{b}", f"{a[0]}{b}", f"{b}_{a}"])
        while login in logins:
            login += str(draw.randrange(10))
        logins.add(login)
        people.append(
            {"first": first, "last": last, "login": login, "sis": str(1000 + sis)}
            | {"canvas": str(1000 + canvas), "moodle": str(1000 + moodle), "d2l": brightspace}
        )
    return people


def file_name(draw, platform, person, other):
    """As the platform or the student would make it. They may call it after somebody else."""
    first, last = person["first"], person["last"]
    own = draw.choice(["02_nms", other["sis"], other["login"], f"{other['canvas']}_5_x"]) + ".ipynb"
    if platform == "canvas":
        name = "".join(filter(str.isalnum, f"{last}{first}".lower()))
        return f"{name}_{draw.choice(['', 'LATE_'])}{person['canvas']}_{draw.randint(3, 999)}_{own}"
    if platform == "moodle":
        return f"{first} {last}_{person['moodle']}_assignsubmission_file{draw.choice('/_')}{own}"
    if platform == "blackboard":
        return f"HW_2_{person['login']}_attempt_2027-03-16-01-10-05_{own}"
    if platform == "brightspace":
        return f"{person['d2l']}-77 - {first} {last} - Mar 14, 2027 1159 PM/{own}"
    forms = "{sis}|{login}|{first}_{last}|{last} {first}|{first}|{last}|{first}{last}|{last}_{sis}"
    who = draw.choice([*forms.split("|"), "{sis}_{first}_{last}"]).format(**person)
    form = draw.choice(
        ["{}", "{}_hw1", "HW2 {}", "{}_02_nms", "{}/02_nms", "A/{}", "{}_v2", "{}_2"]
    )
    return f"{form.format(who)}.ipynb"


def roster_of(draw, people):
    columns = [
        "sis",
        "login",
        "first",
        "last",
        *draw.sample(["canvas", "moodle"], draw.randrange(3)),
    ]
    heading = {"sis": "student id", "canvas": "canvas id", "moodle": "identifier"}
    rows = [[heading.get(c, c) for c in columns], *([p[c] for c in columns] for p in people)]
    return "\n".join(map(",".join, rows))


PLATFORMS = ["plain", "canvas", "moodle", "blackboard", "brightspace"]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_no_file_of_a_random_class_goes_to_the_wrong_student(platform, tmp_path):
    matched = total = 0
    for seed in range(150):
        draw = random.Random(f"{platform} {seed}")
        people = random_class(draw, draw.randint(2, 25))
        (tmp_path / "roster.csv").write_text(roster_of(draw, people), encoding="utf-8")
        roster = read_roster(tmp_path / "roster.csv")
        senders = draw.sample(people, draw.randint(1, len(people)))
        files = [(file_name(draw, platform, p, draw.choice(people)), p["sis"]) for p in senders]
        participants = {each.participant: each.id for each in roster if each.participant}
        found = owners_of([name for name, _ in files], roster, participants)
        for name, truth in files:
            assert found[name] in (None, truth), (seed, name, roster)
            matched, total = matched + (found[name] == truth), total + 1
    assert matched > 0.4 * total  # listing everything would be right, and useless


@pytest.mark.parametrize("platform", PLATFORMS)
def test_two_collections_of_a_random_class_file_nothing_wrongly(platform, folder, collect):
    """Through the command, with what the first collection taught the class about its students."""
    draw = random.Random(platform)
    people = random_class(draw, 20)
    for chapter, roster in ("01_iou", roster_of(draw, people)), (CHAPTER, None):
        files = {
            file_name(draw, platform, person, draw.choice(people)): person["sis"].encode()
            for person in draw.sample(people, 15)
        }
        collect(files, roster=roster, chapter=chapter)
        kept = [*folder.root.glob(f"unmatched/{chapter}/*/*.ipynb")]
        for student in tree(folder, chapter):
            theirs = [*folder.path("submitted", chapter, student).glob("*.ipynb")]
            assert {path.read_text() for path in theirs} == {student}
            kept += theirs
        assert sorted(path.read_bytes() for path in kept) == sorted(files.values())
