"""What a crawl says at its end, in the log and in Scrapy's stats."""

import logging
from collections.abc import Sequence
from typing import Any

from scrapy.utils.asyncio import run_in_thread

from scrapy_history.full_commands import commands_for
from scrapy_history.recording.session import Session
from scrapy_history.rules.history.cures import command
from scrapy_history.rules.terms import Verdict
from scrapy_history.store.queries.reports import RunReport, run_reports

FIGURES = (
    *("new", "changed", "uncertain", "corrected", "unchanged", "removed", "reappeared"),
    *("seen", "empty", "unknown", "missing", "keyless", "conflicts"),
)


async def summarise(session: Session) -> None:
    reports = await run_in_thread(run_reports, session.store, session.process.run)
    reports = [report for report in reports if report.verdict is not None]
    counts = session.counts
    stats: dict[str, Any] = {"run": session.process.run, **_stats(reports)}
    if counts["requests"]:
        stats["not_modified_rate"] = round(counts["not_modified"] / counts["requests"], 4)
    if session.crawler.stats is not None:
        for name, value in stats.items():
            session.crawler.stats.set_value(f"history/{name}", value)
    for report in reports:
        _log_report(session, report)
    if session.process.plan.shared:
        finish = command("finish", session.process.plan.name)
        _advise(session, logging.INFO, f"once all its workers have ended, settle the run with `{finish}`.")
    session.log(
        logging.INFO,
        "History: %s of %s requests were answered with 304, which saved %s bytes.",
        *(f"{counts[name]:,}" for name in ("not_modified", "requests", "bytes_saved")),
    )


def _stats(reports: Sequence[RunReport]) -> dict[str, Any]:
    if not reports:
        return {}
    stats: dict[str, Any] = {name: sum(getattr(report, name) for report in reports) for name in FIGURES}
    for name in ("pages", "failed_pages", "distinct_bodies", "share_changed", "deploy"):
        stats[name] = max(getattr(report, name) for report in reports)
    stats["verdict"] = max((str(report.verdict) for report in reports), key=[v.value for v in Verdict].index)
    for report in (report for report in reports if report.dataset):
        prefix = f"datasets/{report.dataset}"
        stats |= {f"{prefix}/{name}": getattr(report, name) for name in ("verdict", "items")}
        stats |= {f"{prefix}/fill_rate/{name}": round(rate, 4) for name, rate in report.fill_rates.items()}
    return stats


def _log_report(session: Session, report: RunReport) -> None:
    shown = [name for name in FIGURES if name in ("new", "changed", "unchanged") or getattr(report, name)]
    figures = ", ".join(f"{getattr(report, name):,} {name}" for name in shown if name != "seen")
    reasons = f" ({'; '.join(report.reasons)})" if report.reasons else ""
    level = logging.INFO if report.verdict == Verdict.COMPLETE else logging.WARNING
    message = "History: run %s of %s is %s%s: %s."
    session.log(level, message, report.id, report.dataset or report.spider, report.verdict, reasons, figures)
    for warning in report.warnings:
        _advise(session, logging.WARNING, warning)
    for advice in report.advice:
        _advise(session, logging.INFO, advice)


def _advise(session: Session, level: int, message: str) -> None:
    session.log(level, "History: %s", commands_for(session.crawler.settings).within(message))
