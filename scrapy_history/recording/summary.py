"""What a crawl says at its end, in the log and in Scrapy's stats."""

import logging
from collections.abc import Sequence
from typing import Any

from scrapy.utils.asyncio import run_in_thread

from scrapy_history.recording.session import Session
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
        message = "History: once all its workers have ended, settle the run with `scrapy history finish %s`."
        session.log(logging.INFO, message, session.process.plan.name)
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
        session.log(logging.WARNING, "History: %s", warning)
    for advice in report.advice:
        session.log(logging.INFO, "History: %s", advice)
