"""A batch's jobs as bytes, in which they wait for the writer and cross to its process."""

from msgspec import msgpack

from collector.model.record import Attempt, Batch, Gone, Record, Unfinished

_decode = msgpack.Decoder(tuple[list[Record], list[Unfinished | Gone | int], list[Attempt]]).decode


def pack(batch: Batch) -> bytes:
    """A batch's finishes, changes and attempts. A finish among the changes goes as its place."""
    places = {id(job): place for place, job in enumerate(batch.records)} if batch.changes else {}
    changes = [places.get(id(change), change) for change in batch.changes]
    return msgpack.encode((batch.records, changes, batch.attempts))


def unpack(packed: bytes, batch: Batch) -> None:
    """Add what `pack` took to the end of a batch."""
    records, changes, attempts = _decode(packed)
    batch.records += records
    batch.changes += [records[each] if isinstance(each, int) else each for each in changes]
    batch.attempts += attempts
