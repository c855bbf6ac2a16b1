from datetime import datetime

import openpyxl
import pytest

from autograder.collecting.dates import parse_time
from autograder.collecting.roster import read_roster
from autograder.collecting.students import Person, under_known_ids

CLEAN = 'id,last name,first name\n007,"Smith, Jr.",Zoë\n'


def read(tmp_path, content, *encoding, **named):
    path = tmp_path / "roster.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_roster(path, *encoding, named=named)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "ID;Surname;First name\n007;Smith, Jr.;Zoë\n;;\n",
        "sep=;\nStudent-ID;Last_Name;Given name\n'007;Smith, Jr.; Zoë \n",
        'Vision, spring term\n\nName\tUsername\nSmith, Jr., Zoë\t="007"\n\n',
        CLEAN + CLEAN,
        "Instructor,Dr Who,\nEmail,who@example.org,\n" + CLEAN,
        CLEAN + "Total,1,\n",
        CLEAN + "-----\n",
        CLEAN + "Total students: 1\n1 students\n",
        CLEAN + ",合计,1\n",
        '学号,姓名\n007,"Smith, Jr., Zoë"\n',
        'OrgDefinedId,Last Name,First Name,End-of-Line Indicator\n#007,"Smith, Jr.",Zoë,#\n',
        'Timestamp,Student ID,Name\n2027/01/10 9:12:44 AM GMT+8,007,"Smith, Jr., Zoë"\n',
        CLEAN + "9999,Student,Test\n",
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [Person("007", "Zoë", "Smith, Jr.")]


@pytest.mark.parametrize(
    ("roster", "ids"),
    [
        ([Person("71"), Person("BO")], ["0071", "bo"]),
        ([Person("ada", email="Ada@example.org"), Person("9", lms_user_id="4022")], ["0071", "bo"]),
        ([Person("0071"), Person("twin", email="ada@example.org")], ["0071", "twin"]),
        ([Person("71"), Person("ada", email="ada@example.org")], ["71", "ada"]),
        ([Person("71", lms_user_id="4022"), Person("cy", email="-")], ["71", "cy"]),
    ],
)
def test_a_later_roster_keeps_the_ids_of_those_it_surely_means(roster, ids):
    known = [Person("0071", email="ada@example.org"), Person("bo", email="-", lms_user_id="4022")]
    assert [person.id for person in under_known_ids(roster, known)] == ids


def test_an_id_that_became_a_decimal_is_the_same_id(tmp_path):
    (person,) = read(tmp_path, "ID,SIS User ID,SIS Login ID\n4021.0,71.0,ada\n")
    assert (person.id, person.lms_user_id) == ("71", "4021")


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Zoë"), ("gbk", "张伟"), ("utf-16", "伟"), ("big5", "偉")]
)
def test_another_encoding_is_asked_for_and_none_is_guessed_or_suggested(tmp_path, encoding, name):
    content = CLEAN.replace("Zoë", name).encode(encoding)
    with pytest.raises(ValueError, match=r"roster\.csv.*\.xlsx.*CSV UTF-8.*--encoding$"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding)[0].first_name == name


def test_a_workbook_is_read_as_excel_shows_it(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "roster.xlsx"
    rows = ["Vision"], [], ["ID", "Name", "Submitted at"], [7, "张伟", datetime(2027, 3, 4, 9, 5)]
    for row in *rows, [20270000000001, "Ada Lovelace"], ["Total", "=COUNT(A4:A5)"]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("empty")
    book.save(path)
    wei, ada = read_roster(path)
    assert (wei.id, wei.last_name, ada.id) == ("007", "张伟", "20270000000001")
    assert wei.timestamp == parse_time("2027-03-04 09:05")

    book["empty"].append(["id"])
    book.save(path)
    with pytest.raises(ValueError, match=r"several sheets \(Sheet, empty\)"):
        read_roster(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="cannot be read as an Excel workbook"):
        read_roster(path)


def test_columns_can_be_named(tmp_path):
    text = "Timestamp,Matrikel,Nom,Email\n2027-03-14 12:00Z,1,Ada Lovelace,a@x.edu\n"
    (ada,) = read(tmp_path, text, id="Matrikel", name="nom", time="Timestamp")
    assert (ada.id, ada.first_name, ada.timestamp) == ("1", "Ada", datetime(2027, 3, 14, 12))
    assert read(tmp_path, text, id="Email")[0].id == "a"
    with pytest.raises(
        ValueError, match=r"no column called Nr\. Its header is: Timestamp, Matrikel"
    ):
        read(tmp_path, text, id="Nr")


def test_a_column_of_dates_shows_its_own_order(tmp_path):
    first, _ = read(tmp_path, "id,submitted\n1,3/4/2027 09:05 UTC\n2,3/14/2027 09:05 UTC\n")
    assert first.timestamp == datetime(2027, 3, 4, 9, 5)


def test_emails_that_differ_after_the_at_sign_are_two_students(tmp_path):
    both = read(tmp_path, "email\nada@x.edu\nada@y.edu\nbo@x.edu\n")
    assert [person.id for person in both] == ["ada@x.edu", "ada@y.edu", "bo"]
    first, later = (read(tmp_path, f"email\nada@{host}.edu\n") for host in "xy")
    assert [person.id for person in under_known_ids(later, first)] == ["ada@y.edu"]
    assert [person.id for person in under_known_ids(both, first)] == ["ada", "ada@y.edu", "bo"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ada\nbo\n", "needs a header"),
        ("", "needs a header"),
        (
            "Matrikel,Name,Email\n1,Ada,a@x.edu\n2,Bo,b@x.edu",
            "'Matrikel' or under 'Email'.*--column",
        ),
        ("Identifier,Status,Grade\nParticipant 71,Submitted,\n", "anonymous marking"),
        ("id,name\n", "lists no students"),
        ("id,name\n1,Ada\n1,Bo\n", "line 3: 1 is also on line 2"),
        ("id,name\n,Ada\n", "line 2: Ada has no id"),
        ("id,name\n1,Smith, Jr.\n", "line 2: more cells than the header"),
        ("id\n../up\n", "line 2: the id '../up' cannot be"),
        ("id\n1.23457E+11\n", "line 2: a spreadsheet has rounded"),
        (
            "id,timestamp\n1,01/02/2027 10:00\n",
            "line 2: '01/02/2027 10:00' is not clearly one time",
        ),
        ("id,timestamp\n1,March 14\n", "not clearly one time"),
    ],
)
def test_a_doubtful_roster_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
