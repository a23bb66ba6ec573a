"""Looking up, comparing and keeping what decorated callbacks gave."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from scrapy_history.recording.inputs import callback_input, with_answers
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import Visit
from scrapy_history.rules.values import codec
from scrapy_history.skipping.packing import NotStorable, Packer
from scrapy_history.skipping.parts import Part, with_links
from scrapy_history.store.interning import digest
from scrapy_history.store.recording.callback_outputs import Output

# The names of the decorated callbacks of this process.
decorated: set[str] = set()


@dataclass(slots=True)
class CallContext:
    """What OutputsMiddleware has prepared for the decorated callbacks of one response."""

    session: Session
    packer: Packer
    visit: Visit
    stored: Mapping[str, Output]
    body: bytes | None
    sha256: bytes


call_contexts: WeakKeyDictionary[Request, CallContext] = WeakKeyDictionary()


class Call:
    """One call of a decorated callback. Whatever goes wrong here, the callback runs."""

    def __init__(
        self, context: CallContext, name: str, part: Part, response: Response, inputs: bytes
    ) -> None:
        self._context = context
        self._name = name
        self._part = part
        self._response = response
        self._input = inputs
        self._answers = context.visit.answers
        same = response.body is context.body
        self._sha256 = context.sha256 if same else sha256(response.body).digest()
        self._packed: list[Any] | None = []
        self._urls: list[str] = []
        self._text: bytes | None = None

    @classmethod
    def of(cls, name: str, part: Part, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call | None":
        response = next((each for each in (*args, *kwargs.values()) if isinstance(each, Response)), None)
        if response is None or response.request is None:
            return None
        context = call_contexts.get(response.request)
        if context is None or not context.session.recording:
            return None
        session = context.session
        passed = {k: v for k, v in (*enumerate(args), *kwargs.items()) if v is not response}
        injected = response.request.cb_kwargs.keys() - set(context.visit.inputs.cb_kwargs)
        passed = {k: v for k, v in passed.items() if v is not session.spider and k not in injected}
        own = callback_input(response.request, context.visit.inputs)
        hashes = codec.input_hash(passed), with_answers(own, context.visit.answers)
        if None in hashes:
            _warn(session, name, "its arguments, meta or response hold something that can't be compared")
            return None
        page = response.url, response.status, response.meta.get("link_text")
        inputs = (session.process.plan.extractor, part, page, hashes, codec.input_hash(session.arguments))
        return cls(context, name, part, response, digest(repr(inputs)))

    def stored_output(self) -> tuple[str, list[Any]] | None:
        """The form of the stored output and its members, if it holds. A known body isn't even parsed."""
        stored = self._context.stored.get(self._name)
        if stored is not None and stored.input != self._input:
            stored = None
        same_body = stored is not None and stored.sha256 == self._sha256
        if not same_body:
            # Before the callback, which may change the page's tree.
            self._text = self._part.digest(self._response)
        if stored is None:
            return None
        try:
            data = codec.decode(stored.data)
            if not same_body and stored.part != self._part_digest(data["urls"]):
                return None
            members = self._context.packer.unpack(data["members"])
        except Exception:
            self._text = self._part.digest(self._response)
            return None
        if not same_body:
            self._write(stored._replace(sha256=self._sha256))
        self._context.session.count("callbacks_skipped")
        return data["form"], members

    def _part_digest(self, urls: list[str]) -> bytes | None:
        if self._text is None or not urls:
            return self._text
        return with_links(self._text, self._response, urls) or self._sha256

    def note(self, member: Any) -> Any:
        """At once, before a pipeline can change it."""
        if self._packed is not None and self._text is not None:
            try:
                self._packed.append(self._context.packer.pack(member))
            except Exception as error:
                self.give_up(str(error) if isinstance(error, NotStorable) else f"of {type(error).__name__}")
            if isinstance(member, Request):
                self._urls.append(member.url)
        return member

    def give_up(self, why: str) -> None:
        self._packed = None
        _warn(self._context.session, self._name, why)

    def keep(self, form: str) -> None:
        """The callback has ended without an exception."""
        if self._packed is not None and self._context.visit.answers != self._answers:
            self.give_up("it makes requests of its own, whose answers may change while the page doesn't")
        if self._packed is None or (part := self._part_digest(self._urls)) is None:
            return
        try:
            data = codec.encode({"form": form, "urls": self._urls, "members": self._packed})
        except codec.TooLarge as error:
            self.give_up(f"of its output: {error}")
        else:
            self._write(Output(self._name, self._input, self._sha256, part, data))

    def _write(self, output: Output) -> None:
        session = self._context.session
        # A backfill's pages are old, and must not displace what the next crawl will need.
        if session.recording and session.process.plan.kind == "crawl":
            session.write_output(self._context.visit.fetch, output)


def _warn(session: Session, name: str, why: str) -> None:
    session.warn_once(f"skip {name}", f"skip_unchanged can't skip {name} on some pages, because {why}.")
