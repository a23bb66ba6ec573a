"""Taking a base out from under the frames that stand on it."""

from collections.abc import Iterable

from scrapy_history.store.bodies.chains import Chains, Link
from scrapy_history.store.bodies.frames import Encoder


class Succession:
    """The first sound dependant takes the base's place and the rest move onto it, so none gets deeper."""

    def __init__(self, gone: Link) -> None:
        self.gone = gone
        self.heir: Link | None = None
        self._encoder = Encoder()

    def rebase(self, chains: Chains, ids: Iterable[int]) -> list[Link]:
        """Re-encodes these in `chains`, which holds the heir too. Leaves out those that can't be read."""
        moved = []
        base = chains.read(self.heir.id) if self.heir else None
        for id in ids:
            data = chains.read(id)
            if data is None:
                continue
            if self.heir is None or base is None:
                frame = self._encoder.encode(data, chains.read(self.gone.base_id) or b"")
                spare = None if self.gone.spare is None else frame
                link = chains.links[id]._replace(base_id=self.gone.base_id, frame=frame, spare=spare)
                self.heir, base = link, data
            else:
                frame = self._encoder.encode(data, base, shared=True)
                link = chains.links[id]._replace(base_id=self.heir.id, frame=frame, spare=None)
            chains.links[id] = link
            moved.append(link)
        return moved
