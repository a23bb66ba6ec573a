"""Why a page was asked for, or wasn't."""

from enum import IntEnum, unique


@unique
class Why(IntEnum):
    """The store keeps the numbers, so none may be renumbered."""

    OFF = 0
    NOT_DUE = 1
    OVER_BUDGET = 2
    DUE = 3
    FLAGGED = 4
    PINNED = 5
    NEW = 6
    LISTING = 7
    EMPTY = 8
    FAILED = 9
    MISSED = 10
    OTHER_INPUT = 11
    DIFFERED = 12
    UNAPPLIED = 13
    PERSONAL = 14
    NO_COPY = 15
    AGAIN = 16
    FORCED = 17
    LIAR = 18
    AUDIT = 19
    LIVE = 20
    MISTAKE = 21
    BURST = 22

    @property
    def skips_download(self) -> bool:
        return self in (Why.NOT_DUE, Why.OVER_BUDGET)

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def clause(self) -> str:
        return _CLAUSES[self]


_CLAUSES = {
    Why.OFF: "scheduling is off",
    Why.NOT_DUE: "it was not due",
    Why.OVER_BUDGET: "it was due, but HISTORY_BUDGET went to more urgent pages",
    Why.DUE: "it was due",
    Why.FLAGGED: "its date in a feed or a listing had changed",
    Why.BURST: "far more of its host's pages had changed than expected",
    Why.PINNED: "its history_interval had passed",
    Why.NEW: "no applied run had checked it",
    Why.LISTING: "it is a listing: it gives only links, or several items beside links or as a start page",
    Why.EMPTY: "it gave nothing, so it may be an empty listing",
    Why.FAILED: "its last request brought no whole page with status 200",
    Why.MISSED: "the previous run that covered it didn't request it",
    Why.OTHER_INPUT: "its callback got other data than the time before, or makes requests of its own",
    Why.DIFFERED: "the items of its stored copy differed from the current state",
    Why.UNAPPLIED: "its stored copy came from a run that was held or not yet settled",
    Why.PERSONAL: "it leads to a form or sets a cookie, which would be stale in a stored copy",
    Why.NO_COPY: "no stored copy could answer the request",
    Why.AGAIN: "the run asked for it more than once",
    Why.FORCED: "its request has history_force",
    Why.LIAR: "its host's validators are lying",
    Why.AUDIT: "it was in the sample that is fetched in full to audit its host's validators",
    Why.LIVE: "its request asks for more than a body, or brings conditions of its own",
    Why.MISTAKE: "the policy, its history_weight or its history_interval was at fault; see the crawl's log",
}
