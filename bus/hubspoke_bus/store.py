"""Messages and files in slots. What is too large for one slot lies in chunks, named by its content."""

import hashlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TypeVar

from hubspoke_bus.errors import ConfigError, Malformed
from hubspoke_bus.messages import Blob, Chunk, File, Large, Message, Stored, decode, encode
from hubspoke_bus.slots import Slots
from hubspoke_bus.subjects import BOSS_KINDS, Address, parse

M = TypeVar("M", bound=Message)

MAX_MESSAGE_BYTES = 900_000  # under the broker's 1 MiB, with room for the tap's headers
CHUNK_BYTES = 512 * 1024
MAX_FILE_BYTES = 256 * 1024 * 1024


def shelf(address: Address, kind: str) -> str:
    """Where the chunks of a message of this kind lie: whoever may write the message may write there."""
    return Address(address.role, address.task).subject("input" if kind in BOSS_KINDS else "blob")


class Store(Slots):
    async def write(self, address: Address, kind: str, message: Message, slot: str = "") -> bool:
        """False if the slot was taken."""
        return await self.put(address.subject(kind, slot), await self._pack(address, kind, message))

    async def claim(self, address: Address, kind: str, message: Message, slot: str = "") -> bool:
        """Write, and tell whether the slot now holds this very message."""
        subject, data = address.subject(kind, slot), await self._pack(address, kind, message)
        if await self.put(subject, data):
            return True
        entry = await self.get(subject)
        return entry is not None and entry.data == data

    async def read(self, address: Address, kind: str, slot: str = "") -> Stored | None:
        entry = await self.get(address.subject(kind, slot))
        return await self.unpack(entry.subject, entry.data) if entry else None

    async def read_slots(self, address: Address, kind: str) -> dict[str, Stored]:
        """An assignment's slots of one kind, in the order written."""
        entries = self.scan(address.subject(kind, ">"))
        return {parse(entry.subject)[2]: await self.unpack(entry.subject, entry.data) async for entry in entries}

    async def unpack(self, subject: str, data: bytes) -> Stored:
        message = decode(data)
        if isinstance(message, Large):
            address, kind, _ = parse(subject)
            return decode(await self.read_bytes(shelf(address, kind), message.blob))
        return message

    async def write_file(self, shelf: str, name: str, data: bytes) -> File:
        blob = await self._write_bytes(shelf, data, name)
        return File(blob.sha256, blob.size, name)

    async def upload(self, shelf: str, name: str, path: Path) -> File:
        check_size(name, path.stat().st_size)
        return await self.write_file(shelf, name, path.read_bytes())

    async def download(self, shelf: str, file: File, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            async for piece in self._pieces(shelf, file):
                target.write(piece)

    async def read_bytes(self, shelf: str, blob: Blob) -> bytes:
        return b"".join([piece async for piece in self._pieces(shelf, blob)])

    async def copy(self, blob: Blob, source: str, target: str) -> None:
        await self.reserve(_stored_size(blob))
        number = 0
        async for piece in self._pieces(source, blob):
            await self.put(_chunk(target, blob, number), encode(Chunk(piece)))
            number += 1

    async def reserve(self, size: int) -> None:
        """Raises if this many bytes should not be stored. Work that was accepted may use all the room there is."""

    async def _pack(self, address: Address, kind: str, message: Message) -> bytes:
        data = encode(message)
        if len(data) <= MAX_MESSAGE_BYTES:
            return data
        return encode(Large(await self._write_bytes(shelf(address, kind), data, f"The {kind} message")))

    async def _write_bytes(self, shelf: str, data: bytes, name: str) -> Blob:
        check_size(name, len(data))
        blob = Blob(hashlib.sha256(data).hexdigest(), len(data))
        await self.reserve(_stored_size(blob))
        for number, start in enumerate(range(0, len(data), CHUNK_BYTES)):
            await self.put(_chunk(shelf, blob, number), encode(Chunk(data[start : start + CHUNK_BYTES])))
        return blob

    async def _pieces(self, shelf: str, blob: Blob) -> AsyncIterator[bytes]:
        if blob.size > MAX_FILE_BYTES:
            raise Malformed(f"{blob.size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
        digest = hashlib.sha256()
        for number in range(-(-blob.size // CHUNK_BYTES)):
            entry = await self.get(subject := _chunk(shelf, blob, number))
            if not (entry and isinstance(chunk := decode(entry.data), Chunk)):
                raise Malformed(f"the chunk {subject} is missing")
            digest.update(chunk.data)
            yield chunk.data
        if digest.hexdigest() != blob.sha256:
            raise Malformed(f"the chunks of {blob.sha256} in {shelf} do not match their digest")


def expect(message: Stored | None, kind: type[M]) -> M:
    if not isinstance(message, kind):
        raise Malformed(f"malformed message: expected {kind.__name__}, got {type(message).__name__}")
    return message


def _chunk(shelf: str, blob: Blob, number: int) -> str:
    return f"{shelf}.x{blob.sha256}.{number}"


def _stored_size(blob: Blob) -> int:
    return blob.size * 4 // 3  # chunks are in base64


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ConfigError(
            f"{name} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Split it or make it smaller."
        )
