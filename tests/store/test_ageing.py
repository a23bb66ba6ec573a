"""What settling and `verify` read, as runs pile up and items come and go."""

from contextlib import closing, contextmanager
from unittest import mock

from sqlalchemy import event

from scrapy_history.health.row_checks import unsettled_items
from scrapy_history.store.settling.deriving import deriver, facts
from tests.support.recording import Past, Run, details, listing


@contextmanager
def statements(past):
    seen = []

    def note(tx, cursor, sql, *_):
        seen.append(sql)

    event.listen(past.store.db.engine, "before_cursor_execute", note)
    yield seen
    event.remove(past.store.db.engine, "before_cursor_execute", note)


def test_settling_a_crawl_asks_no_more_of_an_older_store(tmp_path):
    asked = []
    with closing(Past(tmp_path / "store")) as past:
        for day in range(12):
            past.record(
                Run(day, details({f"p{n}": day if n % 2 else 1 for n in range(2 * day, 2 * day + 20)}))
            )
            with statements(past) as seen:
                past.settle()
            asked.append(len(seen))
    assert asked[-1] <= asked[6]


def test_deriving_an_item_again_reads_only_the_runs_of_its_lifetime(tmp_path, monkeypatch):
    with closing(Past(tmp_path / "store")) as past:
        for day in range(12):
            past.record(
                Run(day, listing({f"p{n}": 1 for n in range(10 * day, 10 * day + 10)}), scope=str(day))
            )
        past.settle()
        monkeypatch.setattr(deriver, "CHUNK", 10)
        monkeypatch.setattr(deriver, "LEAST_CHUNK", 10)
        with mock.patch.object(facts, "load_observed", wraps=facts.load_observed) as reads:
            assert list(unsettled_items(past.store.db, 1)) == []
    assert reads.call_count == 12


def test_a_new_item_dates_from_the_last_run_that_saw_everything(tmp_path):
    steady = {f"p{n}": 1 for n in range(20)}
    with closing(Past(tmp_path / "store")) as past:
        for day, more in enumerate([{}, {"p0": None}, {"p0": None, "x": 1}, {"x": 1, "y": 1}, {"z": 1}]):
            past.record(Run(day, listing(steady | more)))
        past.settle()
        starts = [at for (at,) in past.rows("SELECT started_at FROM runs ORDER BY id")]
        windows = dict(past.rows("SELECT key, window_from FROM versions v JOIN items i ON i.id = v.item"))
    assert [windows[key] for key in "xyz"] == [starts[0], starts[0], starts[3]]
