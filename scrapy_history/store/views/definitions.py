"""The SELECT behind each view. A field's column comes after the view's own, so new ones only append."""

from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.store.runs import HAS_ALL_FETCHES, VERDICT
from scrapy_history.store.views.dialects import Dialect, NameIn, select_of
from scrapy_history.store.views.layout import Layout
from scrapy_history.store.views.variant_views import variant_views

_VERSIONS = (
    "items i JOIN versions v ON v.item = i.id LEFT JOIN snapshots s ON s.id = v.snapshot "
    "LEFT JOIN pages p ON p.id = v.page"
)


def dataset_views(sql: Dialect, dataset: int, layout: Layout) -> dict[str, str]:
    fields = {
        c.name: f"CAST({sql.field('r', c.field, c.type, c.tracked)} AS {sql.type_names[c.type]})"
        for c in layout.columns
    }
    values = {"record": sql.json("r.data"), **fields}
    item = {"key": "i.key", "version": "i.version", **sql.times("i", "first_seen last_seen missing_since")}
    known = f"{sql.join_record('r', 'i.record')} WHERE i.dataset = {dataset} AND i.version IS NOT NULL"
    version = {
        "key": "i.key",
        "version": "v.number",
        "kind": "v.kind",
        **sql.times("v", "valid_from valid_to window_from"),
        "removed": "v.removal_at IS NOT NULL",
        "run": "s.run",
        "page_url": "p.url",
        "page_host": "p.host",
        "body_sha256": sql.hex("b.sha256"),
        "extractor": "l.extractor",
    }
    evidence = "LEFT JOIN bodies b ON b.id = v.body LEFT JOIN legs l ON l.id = v.leg"
    views = {
        "current": select_of(
            item | values, f"{sql.active_items} {known} AND i.removed_at IS NULL AND i.archived_at IS NULL"
        ),
        "archived": select_of(
            item | sql.times("i", "removed_at archived_at") | values,
            f"items i {known} AND i.archived_at IS NOT NULL",
        ),
        "versions": select_of(
            version | values,
            f"{_VERSIONS} {evidence} {sql.join_record('r', 'v.record')} WHERE i.dataset = {dataset}",
        ),
        "changes": _changes(sql, dataset, layout),
    }
    return {layout.view(kind): select for kind, select in views.items()} | variant_views(sql, dataset, layout)


def _changes(sql: Dialect, dataset: int, layout: Layout) -> str:
    """The fields are rows of `f`, since SQLite reads the text of every view for each new connection."""
    field = NameIn("f.column1")
    priced = {c.field for c in layout.columns if c.type == "currency"}
    tracked = ", ".join(
        f"({sql.literal(c.field)}, '{'price' if c.field in priced else c.type}', "
        f"{sql.literal(c.holder or c.field)})"
        for c in layout.columns
        if c.tracked and c.type != "currency"
    )

    def side(name: str, record: str) -> dict[str, str]:
        text, number, currency = (sql.field(record, field, k, True) for k in ("text", "number", "currency"))
        number = f"CASE WHEN f.column2 IN ('number', 'price') THEN {number} END"
        currency = f"CASE WHEN f.column2 = 'price' THEN {currency} END"
        return {
            f"{name}_value": f"CAST(COALESCE({number} || COALESCE(' ' || {currency}, ''), {text}) AS text)",
            f"{name}_number": f"CAST({number} AS numeric)",
            f"{name}_currency": currency,
        }

    # As scraped too, since a new declaration alone changes nothing.
    differs = " AND ".join(
        f" {sql.differs} ".join(sql.read(record, part, name, "raw") for record in ("o", "n"))
        for part, name in (("normal", field), ("data", NameIn("f.column3")))
    )
    differs += f" AND (v.changed IS NULL OR {sql.has_key('v.changed', field)})"
    columns = {
        "key": "i.key",
        "version": "v.number",
        "kind": "v.kind",
        "changed_at": sql.time("v.valid_from"),
        "window_from": sql.time("v.window_from"),
        "run": "s.run",
        "page_url": "p.url",
        "page_host": "p.host",
        "field": field,
    }
    return select_of(
        columns | side("old", "o") | side("new", "n"),
        f"{_VERSIONS} JOIN versions u ON u.item = v.item AND u.number = v.number - 1 "
        f"{sql.join_record('o', 'u.record')} {sql.join_record('n', 'v.record')} "
        f"CROSS JOIN (VALUES {tracked or '(NULL, NULL, NULL)'}) f WHERE i.dataset = {dataset} AND {differs}",
    )


def store_views(sql: Dialect) -> dict[str, str]:
    return {"history_runs": _runs(sql), "history_pages": _pages(sql), "history_hosts": _hosts()}


def _runs(sql: Dialect) -> str:
    def settled(value: str) -> str:
        return f"CASE WHEN s.settled = 1 THEN {value} END"

    def last_process(name: str) -> str:
        return f"(SELECT {name} FROM legs WHERE run = COALESCE(s.manifest, r.id) ORDER BY id DESC LIMIT 1)"

    why, own = sql.json("s.reasons"), sql.json("r.fruitless")  # a run with no snapshot has its own
    counts = ("seen", "empty", "unknown", "missing", "keyless", "conflicts", "pages", "failed_pages")
    columns = {
        "run": "r.id",
        "dataset": "d.name",
        "kind": "r.kind",
        "spider": "r.spider",
        **sql.times("r", "started_at ended_at"),
        "verdict": f"CASE WHEN COALESCE(s.settled, 1) = 1 THEN {VERDICT} END",
        "reasons": f"CASE WHEN s.settled = 1 THEN {why} WHEN s.id IS NULL THEN {own} END",
        **{name: settled(sql.count("s.tally", name)) for name in ("items", *counts)},
        "extractor": last_process("extractor"),
        "scraper": last_process("scraper"),
    }
    return select_of(
        columns,
        "runs r LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 "
        "LEFT JOIN datasets d ON d.id = s.dataset WHERE r.kind <> 'backfill'",
    )


def _pages(sql: Dialect) -> str:
    outcomes = " ".join(f"WHEN {outcome.value} THEN '{outcome.name.lower()}'" for outcome in Outcome)
    columns = {
        "run": "f.run",
        "url": "p.url",
        "host": "p.host",
        "fetched_at": sql.time("f.at"),
        "final_url": "COALESCE(e.url, p.url)",
        "parent_url": "a.url",
        "status": "f.status",
        "outcome": f"CASE f.outcome {outcomes} END",
        "not_modified": f"(f.flags & {Flag.NOT_MODIFIED}) <> 0",
        "carried": f"(f.flags & {Flag.NOT_DUE}) <> 0",
        "items": "f.items",
        "body_sha256": sql.hex("b.sha256"),
        "body_size": "b.size",
    }
    return select_of(
        columns,
        "runs r JOIN fetches f ON f.run = r.id JOIN pages p ON p.id = f.page "
        "LEFT JOIN pages e ON e.id = f.final LEFT JOIN pages a ON a.id = f.parent "
        "LEFT JOIN bodies b ON b.id = f.body "
        f"WHERE r.kind = 'crawl' AND p.method IS NOT NULL AND {HAS_ALL_FETCHES}",
    )


def _hosts() -> str:
    return "SELECT name AS host, requests, conditional, not_modified, bytes_received, bytes_saved FROM hosts"
