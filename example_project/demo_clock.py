"""A HISTORY_CLOCK that is DEMO_DAYS_AGO days slow, so that the past week can be crawled in a few seconds."""

import os
from datetime import UTC, datetime, timedelta


def now():
    return datetime.now(UTC) - timedelta(days=int(os.environ["DEMO_DAYS_AGO"]))
