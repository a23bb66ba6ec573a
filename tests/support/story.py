"""A store's history in a form that is short to compare: times are days."""

from scrapy_history import History
from tests.support.project import day_of, time_of


def versions(project, key, **options):
    """(kind, from, to) for each version."""
    with History.open(project.store) as history:
        return [(v.kind, day_of(v.valid_from), day_of(v.valid_to)) for v in history.log(key, **options)]


def verdicts(project):
    with History.open(project.store) as history:
        return [run.verdict for run in history.runs()]


def reasons(project):
    """Those of the latest run."""
    with History.open(project.store) as history:
        return " ".join(list(history.runs())[-1].reasons)


def current(project, **options):
    with History.open(project.store) as history:
        return {str(item.key): item for item in history.current(**options)}


def problems(project, day=None):
    """By kind, what makes `status` exit with 1, by default an hour after the latest crawl."""
    moment = time_of(project.day + 1 / 24 if day is None else day)
    with History.open(project.store, clock=lambda: moment) as history:
        return {matter.kind: matter for matter in history.status().attention if matter.problem}


def news(project, **options):
    """(kind, key, day) for each event but first sightings."""
    with History.open(project.store) as history:
        events = history.changes(**options)
        return sorted((event.kind, event.key, day_of(event.at)) for event in events if event.kind != "new")
