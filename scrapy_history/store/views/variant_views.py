"""The SELECT behind the views that have a row for each variant. They read the members in normal forms."""

from scrapy_history.rules.values.nesting import MEMBER_NAME, holders
from scrapy_history.store.queries.current_items import IS_CURRENT
from scrapy_history.store.views.dialects import Dialect, select_of
from scrapy_history.store.views.layout import Layout


def variant_views(sql: Dialect, dataset: int, layout: Layout) -> dict[str, str]:
    item = {"key": "i.key", "version": "i.version"} | sql.times("i", "last_seen missing_since")
    version = {"key": "i.key", "version": "v.number", **sql.times("v", "valid_from valid_to"), "run": "s.run"}
    sources = {
        "variants": (item, f"{sql.active_items} {sql.join_record('r', 'i.record')}", f"AND {IS_CURRENT}"),
        "variant_log": (
            version,
            "items i JOIN versions v ON v.item = i.id LEFT JOIN snapshots s ON s.id = v.snapshot "
            f"{sql.join_record('r', 'v.record')}",
            "",
        ),
    }
    members = [_members(sql, layout, name) for name in layout.lists]
    return {
        layout.view(kind): " UNION ALL ".join(
            select_of(own | columns, f"{source} {joins} WHERE i.dataset = {dataset} {where}")
            for columns, joins in members
        )
        for kind, (own, source, where) in sources.items()
        if members
    }


def _members(sql: Dialect, layout: Layout, field: str) -> tuple[dict[str, str], str]:
    """The columns and joins for one list. A member also has the values of those that it lies in."""
    way = [*(each for each in holders(field) if each in layout.lists), field]
    aliases = {each: f"m{depth}" for depth, each in enumerate(way)}
    joins, names = [], []
    holder, part, prefix = "r", "normal", ""
    for each, alias in aliases.items():
        name = each.removeprefix(prefix)
        joins.append(sql.join_members(alias, sql.read(holder, part, name, "json")))
        opening = sql.literal(f"{'.' if prefix else ''}{name}[")
        names += [opening, sql.read(alias, "value", MEMBER_NAME, "text"), "']'"]
        holder, part, prefix = alias, "value", f"{each}."
    columns = {"field": f"CAST({sql.literal(field)} AS text)", "variant": " || ".join(names)}
    for column in layout.member_columns:
        value = "NULL"
        if column.holder in aliases:
            name = column.field.removeprefix(f"{column.holder}.")
            value = sql.read(aliases[column.holder], "value", name, column.type)
        columns[column.name] = f"CAST({value} AS {sql.type_names[column.type]})"
    return columns, " ".join(joins)
