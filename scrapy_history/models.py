"""The types of what `History` returns. Each is a frozen dataclass, defined beside the code that makes it."""

from scrapy_history.alerts.sending import Delivery
from scrapy_history.answers.comparing import Comparison
from scrapy_history.answers.summary_sending import SummaryDelivery
from scrapy_history.answers.summary_types import (
    AmountChange,
    DatasetSummary,
    FieldSummary,
    Summary,
    SummaryItem,
    ValueChange,
)
from scrapy_history.backfill.backfiller import BackfillResult
from scrapy_history.backfill.runner import BackfilledRun
from scrapy_history.exporting.curated import CurateResult
from scrapy_history.exporting.shape import ExportedFile
from scrapy_history.health.attention import Attention
from scrapy_history.health.job_health import NeglectedItem
from scrapy_history.health.status import DatasetStatus, Status
from scrapy_history.health.verify import Check
from scrapy_history.importing.importer import ImportedRun, ImportResult
from scrapy_history.rebuilding import RebuildResult
from scrapy_history.retention.backups import CopyResult
from scrapy_history.retention.forgetting import ForgetResult
from scrapy_history.retention.old_bodies import CompactResult
from scrapy_history.retention.pruning import PruneResult
from scrapy_history.rules.guessing.suggestions import Suggestion
from scrapy_history.scheduling.explaining import Explanation, ScheduleSavings
from scrapy_history.store.archive import ArchivedItem, ArchiveResult
from scrapy_history.store.queries.current_items import CurrentItem
from scrapy_history.store.queries.events import Change, FieldChange
from scrapy_history.store.queries.figures import PageBehind
from scrapy_history.store.queries.observations import Observation
from scrapy_history.store.queries.reports import RunReport
from scrapy_history.store.queries.run_list import Run
from scrapy_history.store.queries.snapshot_diff import Difference
from scrapy_history.store.queries.traffic import Host, Savings
from scrapy_history.store.queries.version_list import Correction, Version
from scrapy_history.store.views.refresh import DatasetViews, FieldColumn

__all__ = [
    "AmountChange",
    "ArchiveResult",
    "ArchivedItem",
    "Attention",
    "BackfillResult",
    "BackfilledRun",
    "Change",
    "Check",
    "CompactResult",
    "Comparison",
    "CopyResult",
    "Correction",
    "CurateResult",
    "CurrentItem",
    "DatasetStatus",
    "DatasetSummary",
    "DatasetViews",
    "Delivery",
    "Difference",
    "Explanation",
    "ExportedFile",
    "FieldChange",
    "FieldColumn",
    "FieldSummary",
    "ForgetResult",
    "Host",
    "ImportResult",
    "ImportedRun",
    "NeglectedItem",
    "Observation",
    "PageBehind",
    "PruneResult",
    "RebuildResult",
    "Run",
    "RunReport",
    "Savings",
    "ScheduleSavings",
    "Status",
    "Suggestion",
    "Summary",
    "SummaryDelivery",
    "SummaryItem",
    "ValueChange",
    "Version",
]
