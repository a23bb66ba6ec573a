"""Each host's traffic, and the trust that its signals have earned."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection

from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.bursts import NO_BURSTS, Bursts, Surprise
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.store import bulk
from scrapy_history.store import tables as t

TRAFFIC = ("requests", "conditional", "not_modified", "bytes_received", "bytes_saved")
_NO_TRUST = HostTrust()
_TRUST = bulk.text("SELECT name, trust FROM hosts WHERE name IN :keys")


def add_traffic(tx: Connection, traffic: Mapping[str, Counter[str]]) -> None:
    rows = [(host, *(counts[name] for name in TRAFFIC)) for host, counts in traffic.items()]
    bulk.insert(tx, t.hosts, ("name", *TRAFFIC), rows, _traffic_sums)


def _traffic_sums(added: Any) -> dict[str, Any]:
    return {name: t.hosts.c[name] + added[name] for name in TRAFFIC}


def decode_trust(text: str | None) -> HostTrust:
    if text is None:
        return _NO_TRUST
    parts = json.loads(text)
    return HostTrust(
        HostRate(**parts["rate"]),
        FeedTrust(**parts["feed"]),
        ValidatorTrust(**parts["validators"]),
        _bursts(parts.get("bursts")),
    )


def _bursts(stored: dict[str, Any] | None) -> Bursts:
    if stored is None or not stored["as_of"]:
        return NO_BURSTS
    stored |= {name: Surprise(**stored[name]) for name in ("found", "signs")}
    return Bursts(**stored)


def load_trust(tx: Connection, hosts: Collection[str]) -> dict[str, HostTrust]:
    stored = dict(bulk.among(tx, _TRUST, hosts))
    return {host: decode_trust(stored.get(host)) for host in hosts}


def add_trust(tx: Connection, increments: Mapping[str, HostTrust]) -> None:
    totals = {host: trust + increments[host] for host, trust in load_trust(tx, increments).items()}
    rows = [
        (host, json.dumps(asdict(trust), separators=(",", ":")), int(trust.validators.lying))
        for host, trust in totals.items()
    ]
    bulk.insert(tx, t.hosts, ("name", "trust", "lying"), rows, "update")
