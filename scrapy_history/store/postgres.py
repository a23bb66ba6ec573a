"""PostgreSQL's engine. Imported only for such a store, since psycopg is optional."""

import math
from collections.abc import Set, ValuesView
from contextlib import closing
from functools import partial
from typing import Any, Self

import psycopg
from sqlalchemy import URL, BindTyping, Engine, event

from scrapy_history.store.connections import SCHEMA, make_engine
from scrapy_history.store.watchdog import SHORTEST, Connection, Watchdog

_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5}
# Work goes in chunks by key. A plan that scans a table is cheap for one chunk, and quadratic for them all.
_PLANNER = {
    "jit": "off",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "random_page_cost": 1,
    "max_parallel_workers_per_gather": 0,
    "default_statistics_target": 10,
}
# A lock's session is idle for as long as its job lives, and a large store needs long statements.
_NO_LIMITS = dict.fromkeys(
    (
        "idle_session_timeout",
        "idle_in_transaction_session_timeout",
        "statement_timeout",
        "transaction_timeout",
    ),
    0,
)
# Not startup options, which PgBouncer refuses or drops. Older servers lack some of the names.
_SET = (
    "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS wanted (name, value) "
    "WHERE current_setting(name, true) IS NOT NULL"
)
_SHARED_SESSIONS = (
    "it is behind a pooler in transaction mode, where no lock holds. "
    "Connect directly, or set pool_mode = session for this database"
)
_MOST_MILLISECONDS = 2**31 - 1
_LISTS = (list, tuple, Set, ValuesView)


def postgres_engine(url: URL, timeout: float) -> tuple[Engine, Watchdog]:
    engine = make_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        pool_size=3,
        max_overflow=-1,
        pool_use_lifo=True,
        use_native_hstore=False,
    )
    # The server infers each parameter's type. A cast to INTEGER would refuse a time in microseconds.
    engine.dialect.bind_typing = BindTyping.NONE
    _, parameters = engine.dialect.create_connect_args(engine.url)
    sessions = _Sessions(dict(parameters), timeout)
    event.listen(engine, "do_connect", lambda *_: sessions.open())
    return engine, sessions.watchdog


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        """Without parameters it stays in text, the only form in which a query may hold several statements."""
        if isinstance(params, dict):
            lists = {name: list(each) for name, each in params.items() if isinstance(each, _LISTS)}
            params = params | lists
            for name, values in lists.items():
                if values and isinstance(values[0], bytes):  # or psycopg spells out each in hex, in Python
                    query = query.replace(f"%({name})s", f"%({name})b")
        return super().execute(query, params, binary=bool(params))


class _Sessions:
    def __init__(self, parameters: dict[str, Any], timeout: float) -> None:
        timeout = min(timeout, _MOST_MILLISECONDS // 1000)
        self._connect = partial(_connect, parameters, timeout)
        self.watchdog = Watchdog(timeout, partial(_connect, parameters, timeout / 2))
        # To PostgreSQL, 0 is for ever.
        lock_timeout = max(round(timeout * 1000), 1)
        self._settings = {"search_path": SCHEMA, "lock_timeout": lock_timeout, **_PLANNER, **_NO_LIMITS}
        self._keeps_sessions = False

    def open(self) -> Connection:
        connection = self._watched()
        try:
            connection.backend = _backend(connection)
            # A pooler makes up the number that it gives at the start.
            if not self._keeps_sessions and connection.backend != connection.info.backend_pid:
                self._refuse_shared_sessions(connection)
            self._keeps_sessions = True
            connection.execute(_SET, [list(self._settings), list(map(str, self._settings.values()))])
        except BaseException:
            connection.close()
            raise
        return connection

    def _watched(self) -> Connection:
        self.watchdog.refuse_in_outage()
        try:
            connection = self._connect()
        except psycopg.errors.ConnectionTimeout:
            self.watchdog.note_outage()
            raise psycopg.OperationalError(self.watchdog.cause) from None
        self.watchdog.watch(connection)
        return connection

    def _refuse_shared_sessions(self, connection: Connection) -> None:
        """Before anything is set, which would stay behind for the pooler's other clients."""
        with closing(self._watched()) as other:
            theirs = {_backend(other) for _ in range(3)}
            is_shared = len(theirs) > 1 or connection.backend in theirs
            if not is_shared:
                # A pooler may give one client the same session each time. While that is taken, it can't.
                with other.transaction(), closing(self._watched()) as third:
                    is_shared = _backend(other) not in theirs or _backend(third) == connection.backend
        if is_shared or _backend(connection) != connection.backend:
            raise psycopg.OperationalError(_SHARED_SESSIONS)


def _connect(parameters: dict[str, Any], timeout: float) -> Connection:
    options = {"connect_timeout": math.ceil(max(timeout, SHORTEST)), **_KEEPALIVES, **parameters}
    # A plan made for one run's rows is wrong for the next's, so none is kept.
    options |= {"autocommit": True, "prepare_threshold": None, "cursor_factory": _Cursor}
    return Connection.connect(**options)


def _backend(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])
