"""Dates as sites print them are read, and nothing is guessed."""

from collections import defaultdict
from datetime import UTC, date, datetime

import pytest
from babel.dates import format_date
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.policies import POLICIES
from scrapy_history.rules.schedule.scheduler import Scheduler
from scrapy_history.rules.times import DAY, to_micros
from scrapy_history.rules.values import calendar_names, plain_dates
from scrapy_history.rules.values.dates import read_date, read_datetime
from scrapy_history.scheduling.feeds.feed import read_lastmod

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    "language", ["fr", "pt", "pl", "hr", "cs", "ru", "tr", "hu", "lt", "ja", "vi", "ar", "hi"]
)
def test_a_languages_full_date(language):
    days = [date(2022, month, 5) for month in range(1, 13)]
    assert [read_date(format_date(day, "full", language)) for day in days] == days


def test_a_name_means_one_month_whichever_languages_are_loaded():
    meanings = defaultdict(set)
    for name, number in plain_dates.MONTHS.items():
        meanings[calendar_names.fold(name)].add(frozenset({number}))
    for group in calendar_names.LANGUAGES:
        for name, months in calendar_names._names(group).months.items():
            meanings[name].add(frozenset(month.number for month in months))
    assert {name for name, found in meanings.items() if len(found) > 1} == set()


@pytest.mark.parametrize(
    ("text", "month"),
    [
        ("5 listopada 2022", 11),
        ("5. listopada 2022.", 10),
        ("srijeda, 5 listopada 2022", 10),
        ("5. listopadu 2022", 11),
        ("5. listopada 2022", None),
        ("5 FEVRIER 2022", 2),
        ("5 ноя 2022", 11),
        ("5 KASIM 2022", 11),
        ("5 พฤศจิกายน 2565", 11),
        ("٥ تشرين الثاني ٢٠٢٢", 11),
        ("mar, 5 abr 2022", 4),
        ("2022. 11. 5.", 11),
        ("5 juill. 2022", 7),
        ("5 de setiembre de 2022", 9),
        ("14:30 Tues, July 5, 2022", 7),
        ("05/15/2565", None),
        ("2565-11-05", None),
        ("۱۴۰۱/۰۸/۱۴", None),
        ("14:30 BST, 5 July 2022", 7),
    ],
)
def test_the_month(text, month):
    assert read_date(text) == (month and date(2022, month, 5))


@pytest.mark.parametrize(
    "text",
    [
        "14:30 +0200, 15 May 2024",
        "8:30 AM EDT on Wednesday, May 15, 2024",
        "mercredi 15 mai 2024 à 14h30 Europe/Paris",
        "Mittwoch, 15.05.2024, 14.30 Uhr (Europe/Berlin)",
        "15 мая 2024 г., 15:30 Europe/Moscow",
        "2024年5月15日(水) 午後9時30分 Asia/Tokyo",
        "2024-05-15T14:30:00+02:00[Europe/Paris]",
        "2024-05-15 09:30 America/Argentina/Buenos_Aires",
        "2024-05-15 20:30 CST Asia/Shanghai",
        "2024-05-15 08:30 EDT -0400",
        "Wed, 15 May 2024 14:30:00 CEST+0200",
        "15 May 2024 14:30 CEST (UTC+2)",
        "15 May 2024 14:30 (CEST)",
        "15/05/2024 19:30 (GMT+7)",
        "May 15, 2024 7:30 AM -05:00",
        "15 de mayo de 2024, 12:30 p. m. UTC",
        "Śr, 15 maj 24 14:30:00 +0200",
        "Ср, 15 мая 2024 15:30:00 +0300",
        "水, 15 5月 2024 21:30:00 +0900",
    ],
)
def test_a_time_and_a_zone_in_a_field_and_in_a_feed(text):
    moment = datetime(2024, 5, 15, 12, 30, tzinfo=UTC)
    assert (read_datetime(text), read_lastmod(text)) == (moment, to_micros(moment))
    assert read_date(text) == date(2024, 5, 15)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-05-15-05:00", "2024-05-15T00:00:00-05:00"),
        ("2024-05-15T09:00-11:00", "2024-05-15T09:00:00-11:00"),
        ("15 mai 2024 à 14h", "2024-05-15T14:00:00"),
        ("15. Mai 2024, 14 Uhr", "2024-05-15T14:00:00"),
        ("15 July 1410", "1410-07-15T00:00:00"),
    ],
)
def test_the_moment(text, moment):
    assert read_datetime(text).isoformat() == moment


@pytest.mark.parametrize(
    "text",
    [
        "Mi, 15.05.2024 19:30-22:00",
        "15 mai 2024 10h00-12h00",
        "2024-05-15 9:00-11:00",
        "2024-05-15 22:00-02:00",
        "2024-05-15 19:30:00-22:00",
        "May 15, 2024 9am-11",
        "2024-05-15 14:30 EST Asia/Shanghai",
        "2024-05-15 14:30 CET+1",
        "2024年5月15日 14:30 CST",
        "15 мая 2024 14:30 МСК",
        "2:30 PM ET, May 15, 2024",
    ],
)
def test_a_range_of_hours_or_a_doubtful_zone_gives_a_day_and_no_moment(text):
    assert (read_date(text), read_datetime(text)) == (date(2024, 5, 15), None)


def test_a_feeds_date_that_could_not_be_read_at_the_last_check_is_compared_with_that_check():
    scheduler, checked = Scheduler(POLICIES["freshness"]()), to_micros(datetime(2024, 5, 15, tzinfo=UTC))
    page, trusted = (
        scheduler.first_visit(checked),
        FeedTrust(hits=500, bumps=500, expected=500, as_of=checked),
    )

    def decide(text, days):
        now = checked + days * DAY
        return scheduler.decide("/", page, HostRate(), trusted, now, lastmod=read_lastmod(text))

    assert decide("Do, 16 Mai 2024 09:00:00 Europe/Vienna", 2).cause == "flag"
    assert decide("Mi, 1 Mai 2024 09:00:00 Europe/Vienna", 2).cause == "policy"
    assert decide("Mi, 1 Mai 2024 09:00:00 Europe/Vienna", 31).due


@pytest.mark.parametrize("time", ["2024-10-27 02:30", "2024-03-31 02:30"])
def test_an_hour_that_comes_twice_or_never_is_no_moment(time):
    assert read_datetime(f"{time} Europe/Vienna") is None


@pytest.mark.parametrize(
    "text",
    [
        "mercredi 3 novembre",
        "ноябрь 2021",
        "14:30, Wednesday",
        "mercredi 3/11/2021",
        "3-5 ноября 2021",
        "3 bis 5 Nov 2021",
        "3 ноября 2021 - 5 ноября 2021",
        "3 Nov 2021 10:00-12:30 Uhr",
        "before 3 ноября 2021",
        "3 Kings 2021",
        "3 พ.ย. 64 14:30 +0700",
        "3. Nov 2021, 14-16 Uhr",
        "31 ноября 2021",
        "3 Nov 2021 14:30 Mars/Olympus",
    ],
)
def test_what_is_not_one_whole_date_stays_unread(text):
    assert read_datetime(text) is None


def test_day_first_settles_only_what_is_in_doubt():
    assert [read_date("14:30 3/11/2021", first).month for first in (True, False)] == [11, 3]
    assert [read_date("11/23/2021", first).month for first in (True, False)] == [11, 11]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*" ,./-+²٣", " 3", " 2021", "0000", " lis", " 14:30", "h", " Etc/GMT"]), max_size=8
    )
)
def test_no_text_raises(parts):
    text = "".join(parts)
    assert read_datetime(text) is None or read_date(text) == read_datetime(text).date()
