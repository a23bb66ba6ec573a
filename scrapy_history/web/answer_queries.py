"""What the Changes and Compare pages ask. It follows those pages, and is no stable API."""

from scrapy_history.answers.change_list import Changes, Question, tracked_in
from scrapy_history.answers.compare_choices import Choices, choices
from scrapy_history.answers.compare_screens import Comparer
from scrapy_history.answers.period_figures import PeriodFigures, about_period
from scrapy_history.answers.period_runs import Period
from scrapy_history.answers.period_summary import check_tracked, period_of
from scrapy_history.history import History
from scrapy_history.rules.times import LATEST, parse_duration
from scrapy_history.store.queries.events import EventReader
from scrapy_history.store.queries.lookups import (
    all_datasets,
    chosen_datasets,
)


class AnswerQueries:
    def __init__(self, history: History) -> None:
        self._history, self._store = history, history._store

    def period_of(self, since: str | None, until: str | None, length: str) -> Period:
        """With no start, it has that length."""
        history, end = self._history, self._history._time(until, "--until")
        start = history._time(since, "--since")
        if start is None:
            start = min(history._now(), LATEST if end is None else end) - parse_duration(length, "The period")
        return period_of(max(start, 0), end, history._now())

    def changes(self, question: Question) -> Changes:
        check_tracked(self._store, chosen_datasets(self._store, question.dataset), question.field)
        return Changes(self._store, question)

    def changes_with_figures(self, question: Question, period: Period) -> tuple[Changes, PeriodFigures]:
        reader = EventReader(self._store)
        changes = Changes(self._store, question, reader)
        return changes, about_period(reader, period, question.dataset, question.field)

    def comparison_choices(self, field: str | None) -> Choices:
        return choices(self._store, all_datasets(self._store), field)

    def comparer(self, on: str, field: str, match: str | None) -> Comparer:
        return Comparer(self._store, all_datasets(self._store), on, field, match, self._history._now())

    def tracked(self, dataset: str | None) -> list[str]:
        return sorted(tracked_in(self._store, chosen_datasets(self._store, dataset)))
