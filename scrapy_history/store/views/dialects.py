"""SQL that reads a typed value out of a stored record, and gives NULL for any that doesn't fit.

A field's name reaches SQL only through `literal` or `quoted`, or if it is a plain word.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from scrapy_history.rules.values.nesting import MEMBER_NAME

_TEXT_TAGS = ("$decimal", "$date", "$datetime", "$time", "$uuid", "$text", "$float", "$bytes")


class NameIn(str):
    """In place of a field's name, the SQL of a column that holds one."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def select_of(columns: Mapping[str, str], rest: str) -> str:
    return f"SELECT {', '.join(f'{sql} AS {quoted(name)}' for name, sql in columns.items())} FROM {rest}"


class Dialect(ABC):
    """`record` is the alias that `join_record` gave, and `part` is "normal" or "data"."""

    differs: str
    active_items = "items i"
    type_names: dict[str, str]

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def time(self, micros: str) -> str: ...

    @abstractmethod
    def hex(self, blob: str) -> str: ...

    @abstractmethod
    def json(self, text: str) -> str: ...

    @abstractmethod
    def join_record(self, record: str, number: str) -> str: ...

    @abstractmethod
    def join_members(self, alias: str, document: str) -> str:
        """A row for each, which is read as the part "value". A list that isn't one of members gives none."""

    @abstractmethod
    def read(self, record: str, part: str, name: str, kind: str) -> str:
        """`kind` is a key of `type_names`, or "raw" for something that can only be compared."""

    @abstractmethod
    def count(self, document: str, name: str) -> str: ...

    @abstractmethod
    def has_key(self, document: str, name: str) -> str: ...

    def times(self, table: str, names: str) -> dict[str, str]:
        return {name: self.time(f"{table}.{name}") for name in names.split()}

    def name(self, name: str) -> str:
        return name if isinstance(name, NameIn) else self.literal(name)

    def field(self, record: str, name: str, kind: str, tracked: bool) -> str:
        scraped = self.read(record, "data", name, kind)
        if not tracked:
            return scraped
        # A record from before the field was tracked has it only as scraped.
        normal, present = self.read(record, "normal", name, kind), self.read(record, "normal", name, "raw")
        return f"CASE WHEN {present} IS NOT NULL THEN {normal} ELSE {scraped} END"


class SQLite(Dialect):
    differs = "IS NOT"
    # With no statistics, SQLite thinks the index of all keys as good, and takes whichever was made last.
    active_items = "items i INDEXED BY items_active"
    type_names = {"number": "NUMERIC", "boolean": "INTEGER"} | dict.fromkeys(
        ("text", "currency", "date", "datetime", "json"), "TEXT"
    )

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def time(self, micros: str) -> str:
        fraction = f"CASE WHEN {micros} % 1000000 > 0 THEN printf('.%06d', {micros} % 1000000) ELSE '' END"
        return f"datetime({micros} / 1000000, 'unixepoch') || {fraction}"

    def hex(self, blob: str) -> str:
        return f"NULLIF(lower(hex({blob})), '')"

    def json(self, text: str) -> str:
        return text

    def join_record(self, record: str, number: str) -> str:
        return f"LEFT JOIN records {record} ON {record}.id = {number}"

    def join_members(self, alias: str, document: str) -> str:
        first_name = f"json_type({document}, '$[0].\"{MEMBER_NAME}\"')"
        return f"CROSS JOIN json_each(CASE WHEN {first_name} = 'text' THEN {document} END) {alias}"

    def count(self, document: str, name: str) -> str:
        return f"json_extract({document}, '$.{name}')"

    def has_key(self, document: str, name: str) -> str:
        return f"EXISTS (SELECT 1 FROM json_each({document}) j WHERE j.key = {self.name(name)})"

    def read(self, record: str, part: str, name: str, kind: str) -> str:
        if not isinstance(name, NameIn) and re.fullmatch(r"[\w -]+", name):
            place = f"{record}.{part}, '$.\"{name}\"'"
            return self._typed(f"json_type({place})", f"json_extract({place})", kind)
        # Which other characters a JSON path may hold depends on SQLite's version.
        value = self._typed("j.type", "j.value", kind)
        return f"(SELECT {value} FROM json_each({record}.{part}) j WHERE j.key = {self.name(name)})"

    def _typed(self, type_: str, value: str, kind: str) -> str:
        def member(name: str) -> str:
            return f"json_extract({value}, '$.\"{name}\"')"

        if kind == "raw":
            return value
        if kind == "number":
            amount = f"WHEN json_type({value}, '$.amount') IN ('integer', 'real') THEN {member('amount')}"
            decimal = f"WHEN ltrim({member('$decimal')}, '-') GLOB '[0-9]*' THEN {member('$decimal')}"
            cases = {"integer": value, "real": value, "object": f"CASE {amount} {decimal} END"}
        elif kind == "text":
            content = f"SELECT t.atom FROM json_each({value}) t WHERE t.key IN {_TEXT_TAGS}"
            tagged = f"COALESCE(({content}), {value})"
            cases = {"object": tagged, "true": "'true'", "false": "'false'"}
            cases |= {"text": f"NULLIF({value}, '')", "integer": value, "real": value, "array": value}
        elif kind == "json":
            cases = {"object": value, "array": value, "true": "'true'", "false": "'false'"}
            cases |= dict.fromkeys(("text", "integer", "real"), f"json_quote({value})")
        elif kind == "boolean":
            cases = {"true": "1", "false": "0"}
        elif kind == "currency":
            cases = {"object": member("currency")}
        else:
            cases = {"object": f"{kind}({member('$' + kind)})"}
        return f"CASE {type_} {' '.join(f'WHEN {case!r} THEN {sql}' for case, sql in cases.items())} END"


class PostgreSQL(Dialect):
    differs = "IS DISTINCT FROM"
    type_names = {
        "text": "text",
        "currency": "text",
        "number": "numeric",
        "boolean": "boolean",
        "date": "date",
        "datetime": "timestamptz",
        "json": "jsonb",
    }

    def literal(self, text: str) -> str:
        """The E form means the same whatever standard_conforming_strings is."""
        return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def time(self, micros: str) -> str:
        return f"TIMESTAMPTZ 'epoch' + {micros} * INTERVAL '1 microsecond'"

    def hex(self, blob: str) -> str:
        return f"encode({blob}, 'hex')"

    def json(self, text: str) -> str:
        return f"CAST({text} AS jsonb)"

    def join_record(self, record: str, number: str) -> str:
        """OFFSET 0 has each record parsed once, and not once for each column."""
        parsed = f"SELECT normal::jsonb, data::jsonb FROM records WHERE id = {number} OFFSET 0"
        return f"LEFT JOIN LATERAL ({parsed}) {record} ON true"

    def join_members(self, alias: str, document: str) -> str:
        members = f"CASE WHEN jsonb_typeof({document} -> 0 -> '{MEMBER_NAME}') = 'string' THEN {document} END"
        return f"CROSS JOIN LATERAL jsonb_array_elements({members}) {alias} (value)"

    def count(self, document: str, name: str) -> str:
        return f"({document}::jsonb ->> '{name}')::bigint"

    def has_key(self, document: str, name: str) -> str:
        return f"({document}::json -> {self.name(name)}) IS NOT NULL"

    def read(self, record: str, part: str, name: str, kind: str) -> str:
        node = f"({record}.{part} -> {self.name(name)})"
        text = f"({node} #>> '{{}}')"
        if kind in ("raw", "json"):
            return f"NULLIF({node}, 'null')"
        if kind == "text":
            tagged = ", ".join(f"{node} ->> '{tag}'" for tag in _TEXT_TAGS)
            return f"COALESCE({tagged}, NULLIF({text}, ''))"
        if kind == "currency":
            return f"{node} ->> 'currency'"
        if kind == "boolean":
            return f"CASE WHEN jsonb_typeof({node}) = 'boolean' THEN {text}::boolean END"
        if kind == "number":
            decimal = f"({node} ->> '$decimal')"
            return (
                f"CASE WHEN jsonb_typeof({node}) = 'number' THEN {text}::numeric "
                f"WHEN jsonb_typeof({node} -> 'amount') = 'number' THEN ({node} ->> 'amount')::numeric "
                f"WHEN {decimal} ~ '^-?[0-9]{{1,200}}([.][0-9]{{1,200}})?(E[-+]?[0-9]{{1,3}})?$' "
                f"THEN {decimal}::numeric END"
            )
        content = f"({node} ->> '${kind}')"
        # Python allows offsets that PostgreSQL's own reading of a time refuses.
        moment = (
            f"(substring({content} FROM '^.{{19}}[.0-9]*')::timestamp - COALESCE(substring({content} "
            "FROM '[-+][0-9]{2}:.*$')::interval, INTERVAL '0')) AT TIME ZONE 'UTC'"
        )
        # Only as a mapping's one key is it our tag, with content that is sure to be readable.
        return (
            f"CASE WHEN {node} = jsonb_build_object('${kind}', {node} -> '${kind}') "
            f"THEN {f'{content}::date' if kind == 'date' else moment} END"
        )
