"""A HISTORY_CLOCK that starts at the time in DEMO_TIME, so that a week can pass in a few seconds."""

import os
import time
from datetime import datetime, timedelta

_STARTED = time.monotonic()


def now():
    return datetime.fromisoformat(os.environ["DEMO_TIME"]) + timedelta(seconds=time.monotonic() - _STARTED)
