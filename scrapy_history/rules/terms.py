"""The words of the history rules, as the numbers and names that the store keeps. None may be renumbered."""

from enum import IntEnum, StrEnum


class Verdict(StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    HELD = "held"
    REJECTED = "rejected"

    @property
    def applies(self) -> bool:
        return self in (Verdict.COMPLETE, Verdict.PARTIAL)


class Kind(StrEnum):
    """The first four open a version; all are events."""

    NEW = "new"
    CHANGED = "changed"
    UNCERTAIN = "uncertain"
    REAPPEARED = "reappeared"
    CORRECTED = "corrected"
    REMOVED = "removed"
    RETRACTED = "retracted"


# The events in which an item's values moved on the site.
WITH_BOTH_SIDES = (Kind.CHANGED, Kind.UNCERTAIN, Kind.REAPPEARED)


class State(IntEnum):
    """What an observation is worth. All after EMPTY leave the item unknown."""

    SEEN = 0
    EMPTY = 1
    CARRIED = 2  # its page was not due; users see this name
    CACHED = 3
    UNTRACKED = 4
    DROPPED = 5
    OVERSIZE = 6
    CHALLENGED = 7  # from an answer that is doubted
    FAILED = 8  # from an errback, or from the error page of a failed request


class Finding(IntEnum):
    """What judging a snapshot found about an item, beyond its observations."""

    VOID = 0  # found by an earlier judgement; kept until the item's history has been derived again
    CONFLICT = 1
    DOUBTED = 2  # observed, yet unknown: the page that won its last conflict gave no answer
    UNKNOWN = 3  # not observed, and the run couldn't have told
    MISSING = 4  # not observed; an absence if the run is complete
    UNLINKED = 5  # not observed, but a probe found it on its page


class Doubt(IntEnum):
    """What examining concluded about an answer. All but END make it a failure."""

    END = 0  # the answer with which this list has ended before
    CUT = 1  # its body ends early
    WALL = 2  # a captcha, a login or an error stands in its place
    STRANGE = 3  # unlike the page that it was, and unlike its host's other pages
    HOLLOW = 4  # the site's frame, without the page's own content
    TWIN = 5  # hollow, as several other pages are at once
    ODD = 6  # unlike what was expected there, though it may be real
    EMPTIED = 7  # a listing that lists nothing any more
    LONE = 8  # strange, while the rest of its host works
    RELOADED = 9  # a waiting room reloaded it, which turned its POST into a GET
    BARREN = 10  # it still has its content, and the spider takes nothing from it


class Whereabouts(IntEnum):
    """What became of the page that last held a missing item."""

    GONE = 0
    THERE = 1  # and it still shows the item
    NOT_SHOWN = 2  # it answers without the item, or there is no page to ask
    UNANSWERED = 3
    UNASKED = 4
    FURTHER_ON = 5  # it doesn't show the item, but its list goes on past where the run stopped


class Outcome(IntEnum):
    """How a fetch ended, apart from its status."""

    ANSWERED = 0
    UNFINISHED = 1
    DOWNLOAD_ERROR = 2
    ROBOTS = 3
    EXCEPTION = 4
    IGNORED = 5  # by one of the project's own middlewares
    UNSTORED = 6  # a backfill asked for a page that the run didn't keep


class Flag:
    """Bits of a fetch's flags. Plain integers, since they are tested for every page."""

    NOT_MODIFIED = 1
    CONDITIONAL = 2
    NOT_DUE = 4
    CACHED = 8
    UNTRACKED = 16
    CHALLENGE = 32  # its callback asked for it again in vain; from format 1, also a suspected block page
    LOSSY = 64  # an item of it was lost on the way, and its key can't be told
    INLINE = 128  # downloaded from inside a callback, or made up to stand for start()
    TRUNCATED = 256
    EMPTY_LIST = 512  # JSON that says, in so many words, that there is nothing to list
    INLINE_FAILED = 1024  # a download that its callback waited for failed
    OPEN_ENDED = 2048  # its body lacks the end tag, bracket or newline
    COMPLAINS = 4096  # its body is JSON that has an error in it
    WALLED = 8192  # it gave nothing, and has a captcha widget or a password field
    FORGOTTEN = 16384  # of a page that `forget` erased; a later crawl may store the same body again


class Standing(IntEnum):
    """Whether an event still follows from the snapshots."""

    DERIVED = 0
    RETRACTED = 1
    NOTE = 2  # tells of a change to the history itself, so deriving again never touches it


KEYLESS = 0  # the item id of observations with no key
WHOLE_DATASET = "*"
