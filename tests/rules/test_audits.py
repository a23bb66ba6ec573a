"""Which validators are doubted, and how audits are shared out."""

from collections import Counter
from hashlib import sha256

import pytest

from scrapy_history.rules.http.audits import Candidate, HostSurvey, Unsurveyed, share_out
from scrapy_history.rules.http.disputes import LastRequest, date_claim, input_claim
from scrapy_history.rules.http.validator_trust import Suspicion, ValidatorTrust, conditional_answer
from scrapy_history.rules.http.validators import Validators
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.times import DAY

T = 20_000 * DAY
IN_1980, DEPLOYED = b"Tue, 01 Jan 1980 00:00:00 GMT", b"Sat, 01 Feb 2025 00:00:00 GMT"
AUDITED = ValidatorTrust(audits=1)


def survey(ages, validators=lambda n: Validators(b"%d" % n), hubs=(), disputed=(), body=lambda n: n):
    """Page n was last fetched in full `ages[n]` days ago."""
    found = HostSurvey()
    for n, age in enumerate(ages):
        identity = sha256(b"%d" % n).digest()
        found.add(Candidate(n, identity, validators(n), body(n), T - age * DAY, n in hubs, n in disputed))
    return found


def test_unsurveyed_suspects_are_audited_more_within_the_cap():
    def drawn(trust, age):
        runs = map(Unsurveyed, range(100))
        return sum(run.takes(T - age * DAY, trust, T) for run in runs for _ in range(7))

    as_stored = ValidatorTrust(suspicion=int(Suspicion.SHARED))
    assert drawn(AUDITED, 1) == 0
    assert (drawn(AUDITED, 3), drawn(as_stored, 1)) == (14, 35)


def one_date(n):
    return Validators(None, DEPLOYED)


@pytest.mark.parametrize(
    ("etag", "date", "sent"),
    [
        (None, IN_1980, []),
        (None, b"Thu, 01 Jan 1970 00:00:01 GMT", []),
        (None, b"0", []),
        (b'"12cea600-5a3"', IN_1980, []),  # nginx
        (b'"5a3-11ef9b4758000-gzip"', IN_1980, []),  # Apache
        (b'W/"5a3-49773873e8"', b"Tue, 01 Jan 1980 00:00:01 GMT", []),  # Express on App Engine
        (b'"9f86d081884c7d65"', IN_1980, [b"If-None-Match"]),
        (b'"679d6380-5a3"', DEPLOYED, [b"If-None-Match", b"If-Modified-Since"]),
        (None, b"Sunday, 06-Nov-94 08:49:37 GMT", [b"If-Modified-Since"]),
        (None, b"Sun Nov  6 08:49:37 1994", [b"If-Modified-Since"]),
    ],
)
def test_a_false_date_is_not_sent_back_nor_an_etag_made_of_it(etag, date, sent):
    assert list(Validators(etag, date).conditions(lambda name: [])) == sent


def test_what_makes_a_host_suspicious():
    ages = [1] * 20
    assert survey(ages, one_date).suspicion is Suspicion.SHARED
    assert survey(ages, lambda n: Validators(b"x" if n % 5 else b"%d" % n)).suspicion is Suspicion.SHARED
    assert survey(ages, lambda n: Validators(None, IN_1980)).suspicion is Suspicion.UNDATED
    assert survey(ages, lambda n: Validators(b"tag%d" % n, IN_1980)).suspicion is Suspicion.NONE
    assert survey(ages, lambda n: Validators(b"x"), body=lambda n: 7).suspicion is Suspicion.NONE


def test_the_usual_audit_takes_a_few_of_the_oldest():
    def chosen(ages):
        return share_out({"a": survey(ages).wish(AUDITED, T)})["a"]

    assert chosen([2, 3]) == [1]
    assert chosen(range(150)) == [149, 148, 147]
    assert chosen(range(5000)) == list(range(4999, 4969, -1))


def test_a_suspicious_host_gets_a_first_look_and_then_a_tenth_in_every_run_with_a_listing():
    host = survey([0, *[1] * 49], one_date, hubs=[0])
    assert len(share_out({"a": host.wish(ValidatorTrust(), T)})["a"]) == 30
    later = host.wish(ValidatorTrust(audits=1000), T).pages
    assert (len(later), 0 in later) == (6, True)


def test_disputed_pages_go_first_however_young_but_not_all_of_them():
    assert survey([1] * 50, disputed=[7]).wish(AUDITED, T).pages == [7]
    assert len(survey([1] * 50, disputed=range(50)).wish(AUDITED, T).pages) == 6


@pytest.mark.parametrize("suspects", [0, 5, 200])
def test_many_small_hosts_take_turns_within_the_cap(suspects):
    plain, shared = survey([7] * 3), survey([7] * 3, one_date)
    hosts = {f"h{n}": shared if n < suspects else plain for n in range(400)}
    trust, turns = dict.fromkeys(hosts, AUDITED), Counter()
    for week in range(8):
        now = T + 7 * week * DAY
        chosen = share_out({name: host.wish(trust[name], now) for name, host in hosts.items()})
        assert sum(map(len, chosen.values())) == 60
        assert sum(hosts[name] is shared for name in chosen) >= min(suspects, 30)
        for name in hosts:
            trust[name] += conditional_answer(now + 1, not_modified=True)
        assert week != 1 or len(chosen.keys() & turns.keys()) <= suspects
        for name in chosen:
            trust[name] += ValidatorTrust.survey(now, Suspicion.NONE, has_turn=True)
        turns.update(chosen.keys())
    assert turns.keys() == hosts.keys()


def disputed_days(dates):
    """The page is fetched in full on day 0, and `dates` are what a feed says of it each day."""
    last, fetched_at, days = LastRequest(Why.NEW, dates[0] * DAY), DAY // 4, []
    for day, date in enumerate(dates[1:], 1):
        if disputes := date_claim(date * DAY, last, fetched_at).disputes(host_contradicted=False):
            fetched_at = day * DAY + DAY // 4
            days.append(day)
        last = LastRequest(Why.FLAGGED if disputes else Why.OFF, date * DAY)
    return days


def test_a_date_that_always_moves_is_followed_once_and_again_when_it_stands_still():
    assert disputed_days([-9, -9, 2, 2, 2, 5]) == [2, 5]
    assert disputed_days([-9, 0, 0]) == [1]
    assert disputed_days(list(range(30))) == [1]
    assert disputed_days([0, 1, 2, 3, 3, 3]) == [1, 4]


def test_so_is_what_a_listing_passes_on_unless_it_has_shown_the_host_up():
    moving = input_claim(2, LastRequest(Why.OTHER_INPUT, None, 1), last_was_304=True)
    assert [moving.disputes(host_contradicted=shown) for shown in (False, True)] == [False, True]
    assert input_claim(1, LastRequest(Why.OTHER_INPUT, None, 1), last_was_304=True).disputes(
        host_contradicted=False
    )


def test_a_site_with_one_date_that_is_crawled_twice_in_a_row_is_not_audited():
    assert survey([0] * 20, one_date).wish(ValidatorTrust(), T).pages == []
