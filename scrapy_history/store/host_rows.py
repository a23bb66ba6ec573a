"""Each host's traffic, and the trust that its signals have earned."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict

from sqlalchemy import Connection

from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.known_page import HostTrust

_NO_TRUST = HostTrust()


def decode_trust(text: str | None) -> HostTrust:
    if text is None:
        return _NO_TRUST
    parts = json.loads(text)
    return HostTrust(
        HostRate(**parts["rate"]), FeedTrust(**parts["feed"]), ValidatorTrust(**parts["validators"])
    )


def load_trust(tx: Connection, hosts: Collection[str]) -> dict[str, HostTrust]:
    stored = dict(tx.among("SELECT name, trust FROM hosts WHERE name IN ?", hosts))
    return {host: decode_trust(stored.get(host)) for host in hosts}


def add_trust(tx: Connection, increments: Mapping[str, HostTrust]) -> None:
    rows = [
        (host, json.dumps(asdict(trust + increments[host]), separators=(",", ":")))
        for host, trust in load_trust(tx, increments).items()
    ]
    tx.insert("hosts", "name, trust", rows, "(name) DO UPDATE SET trust = excluded.trust")
