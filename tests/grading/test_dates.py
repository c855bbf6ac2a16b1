"""Reading due dates and times of submission."""

from datetime import datetime

import pytest

from autograder.collecting.dates import parse_time


@pytest.mark.parametrize(
    ("zone", "hour"),
    [("UTC", 12), ("-08:00", 20), ("UTC+2", 10), ("GMT+0200", 10), ("UTC -05:00", 17)],
)
def test_an_offset_is_read_as_people_mean_it(zone, hour):
    assert parse_time(f"2027-03-14 12:00 {zone}") == datetime(2027, 3, 14, hour)


@pytest.mark.parametrize(
    "text", ["2027-03-04T17:00Z", "4 March 2027 5pm UTC", " 2027/03/04 17:00 UTC"]
)
def test_a_time_can_be_spelled_in_many_ways(text):
    assert parse_time(text) == datetime(2027, 3, 4, 17)


@pytest.mark.parametrize("text", ["2027-03-14", "14 March 2027", "23:59"])
def test_a_day_without_its_time_is_not_taken_for_midnight(text):
    with pytest.raises(ValueError, match="not clearly one time"):
        parse_time(text)


def test_an_unknown_zone_is_not_taken_for_local_time():
    with pytest.raises(ValueError, match="time zone as an offset"):
        parse_time("2027-03-14 23:59 AOE")


@pytest.mark.parametrize(
    ("text", "beside", "day"),
    [
        ("3/4/2027 09:05", ["3/14/2027 10:00"], (3, 4)),
        ("3/4/2027 09:05", ["14/3/2027 10:00", "-"], (4, 3)),
        ("3/4/27 9:05 AM", ["3/14/27 9:05 AM"], (3, 4)),
        ("14.03.2027 09:05", [], (3, 14)),
        ("4/4/2027 09:05", [], (4, 4)),
        ("2027年3月14日 09:05", [], (3, 14)),
        ("2027年3月14日 上午9:05", [], (3, 14)),
    ],
)
def test_a_date_is_read_where_it_or_its_column_allows_one_reading(text, beside, day):
    assert parse_time(f"{text} UTC", beside) == datetime(2027, *day, 9, 5)


@pytest.mark.parametrize(
    ("text", "beside"),
    [
        ("27/3/14 23:59", []),
        ("3/4/2027 09:05", ["5/6/2027 09:05"]),
        ("3/4/2027 09:05", ["3/14/2027 09:05", "14/3/2027 09:05"]),
        ("27 March 14 23:59", []),
        ("2027-02-30 23:59", []),
        ("2027-14-03 23:59", []),
    ],
)
def test_a_date_with_several_readings_or_none_is_refused(text, beside):
    with pytest.raises(ValueError, match="not clearly one time"):
        parse_time(text, beside)
