"""What to do about a run that is held or partial."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from scrapy_history.rules.history.drops import Drop
from scrapy_history.rules.history.verdicts import OTHER_KEY, Counts
from scrapy_history.rules.terms import Verdict


def command(*words: object, dataset: str | None = None) -> str:
    chosen = () if dataset is None else ("--dataset", dataset)
    return shlex.join(["scrapy", "history", *map(str, words), *chosen])


@dataclass(frozen=True)
class Trouble:
    """A held or partial snapshot. An import has no `spider`. `dataset` is named if its run has several."""

    run: int
    verdict: str | None
    counts: Counts
    reasons: Sequence[str]
    spider: str | None
    dataset: str | None

    def cure(self) -> str:
        if self.verdict == Verdict.HELD:
            return self._for_a_hold()
        cures = [self._for_a_drop()] if self.counts.low else []
        if self.counts.failed_pages:
            cures.append(f"{self._command('runs', '--pages', 'failed')} says why each page failed.")
        if self.counts.doubted_pages and not self.counts.low:
            cures.append(
                "If the site only has a new look, mend the spider and run "
                f"`{command('backfill', self.spider)}`, or take the pages as they are with "
                f"{self._command('accept')}."
            )
        if not self.counts.low:
            cures.append("Mend the cause, and crawl again.")
        return " ".join(cures)

    def _command(self, verb: str, *options: str) -> str:
        return f"`{command(verb, self.run, *options, dataset=self.dataset)}`"

    def _for_a_hold(self) -> str:
        rebuild = f"`{command('rebuild', dataset=self.dataset)}`"
        if OTHER_KEY in self.reasons:
            cure = f"If the new key is right, run {rebuild}. If not, declare the old one again, and run that."
        elif self.counts.badly_keyed:
            suggest = f"`{command('suggest', dataset=self.dataset)}`"
            redo = "import again" if self.spider is None else f"run `{command('backfill', self.spider)}`"
            cure = (
                f"If the key's selector broke, mend it and {redo}. If not, declare a key that tells the "
                f"items apart ({suggest} looks for one), and run {rebuild}."
            )
        elif self.spider is None:
            cure = f"If the file is wrong, run {self._command('reject')} and import the right one."
        else:
            cure = (
                f"If a selector broke, mend the spider and run `{command('backfill', self.spider)}`, which "
                "reads this run's stored pages again."
            )
        return f"{cure} If the data are right as they are, run {self._command('accept')}."

    def _for_a_drop(self) -> str:
        accept, probes = self._command("accept"), self._command("runs", "--pages", "probes")
        if self.counts.drop == Drop.UNLINKED:
            return (
                f"Mend the spider's links or pagination; {probes} lists the pages that it no longer reaches. "
                f"If unlisted items should count as removed, run {accept}. If they just roll off the list, "
                'set HISTORY_REMOVE_AFTER = "never".'
            )
        if self.counts.drop == Drop.UNANSWERED:
            return f"The next crawl asks again; {probes} has the answers. If the drop is real, run {accept}."
        if self.spider is None:
            return f"If the drop is real, {accept} ends the wait. If the file is cut short, import it whole."
        mend = f"mend the spider and run `{command('backfill', self.spider)}`"
        if self.counts.drop == Drop.EMPTY:
            return f"If a selector broke, {mend}. If the site really has nothing left, run {accept}."
        return f"If the drop is real, {accept} ends the wait. If not, {mend}."
