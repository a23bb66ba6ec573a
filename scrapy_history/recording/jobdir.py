"""Making one run of all the legs of a JOBDIR."""

from pathlib import Path
from uuid import uuid4


class JobDir:
    """Its own file names the run, since `spider.state` is saved only by a clean close."""

    def __init__(self, path: str) -> None:
        self._marker = Path(path, "history-run")
        seen = Path(path, "requests.seen")
        self._used = seen.exists() and seen.stat().st_size > 0
        self.run_name = (self._marker.read_text() if self._marker.exists() else "") or f"jobdir-{uuid4().hex}"

    def begin(self, first_process: bool) -> str | None:
        """Returns the problem, if the directory will hide pages from a new run."""
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        self._marker.write_text(self.run_name)
        if first_process and self._used:
            return "its JOBDIR was used before, so pages were skipped as seen; give each crawl an empty one"
        return None

    def finish(self) -> None:
        self._marker.unlink(missing_ok=True)
