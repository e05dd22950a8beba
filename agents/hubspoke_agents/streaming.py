"""A reply that someone watches being written."""

from hubspoke_bus.connection import Connection
from hubspoke_bus.messages import Reply, Text, encode
from hubspoke_bus.subjects import Address, live


class Draft:
    def __init__(self, connection: Connection, address: Address, turn: int, final: bool) -> None:
        self._connection, self._subject, self._turn = connection, live(address), turn
        self._final = final and not address.path
        self._pieces: list[str] = []

    async def add(self, text: str) -> None:
        piece = Text(text, self._turn, restart=not self._pieces, final=self._final)
        self._pieces.append(text)
        await self._connection.tell(self._subject, encode(piece))

    def restart(self) -> None:
        self._pieces.clear()

    def fragment(self) -> Reply | None:
        """What the watcher has seen, for when the reply is never finished."""
        return Reply("".join(self._pieces), cut_off=True) if self._pieces else None
