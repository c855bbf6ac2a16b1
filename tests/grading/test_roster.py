import pytest

from autograder.collecting.roster import Person, read_roster, under_known_ids

CLEAN = 'id,last name,first name\n007,"Smith, Jr.",Zoë\n'


def read(tmp_path, content, *encoding):
    path = tmp_path / "roster.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_roster(path, *encoding)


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


def test_another_encoding_is_named_and_never_guessed(tmp_path):
    with pytest.raises(ValueError, match=r"roster\.csv.*--encoding cp1252"):
        read(tmp_path, CLEAN.encode("cp1252"))
    assert read(tmp_path, CLEAN.encode("cp1252"), "cp1252")[0].first_name == "Zoë"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ada\nbo\n", "needs a header"),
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
