"""Whether an Avro record is within the limits, found before it is decoded.

fastavro builds whatever the bytes ask for. A null takes no bytes, so six bytes can be an array of billions; and a
recursive schema can nest until the C stack overflows. Most schemas allow neither, and then a record's length alone
shows that it is safe. Any other record is first *walked*: its bytes are followed through the schema, building nothing.

A *size* here is the least that the value takes as JSON, so a record that is refused is truly too large. The true size
is at most some twenty times that, and is checked once it is known.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamnb.codecs.framed.decoder import PREFIX_BYTES, cut_short, mismatch, read_zigzag, too_deep, too_large
from streamnb.schema.event_settings import Limits

AvroSchema = Any  # as JSON holds it: a name, a list or an object
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}


@dataclass(eq=False, slots=True)
class _Type:
    kind: str
    size: int = 1  # of its own punctuation and names, without its parts
    parts: list["_Type"] = field(default_factory=list)  # fields, branches, or the type of its items
    width: int = 0  # in bytes, of the kind "fixed"
    symbol_sizes: list[int] = field(default_factory=list)


class _Extent(NamedTuple):
    """The most that a type can be: `size`, and `size_per_byte` more for each of its bytes."""

    size: int
    size_per_byte: int
    depth: int
    takes_bytes: bool


class _Unbounded(Exception):
    pass


class AvroBounds:
    def __init__(self, schema: AvroSchema, named: dict[str, AvroSchema], limits: Limits) -> None:
        """`schema` and `named` are as fastavro has parsed them."""
        self._limits = limits
        self._root = _type(schema, named, {})
        self.surely_within = 0  # a record of at most so many bytes needs no `check`
        try:
            extent = _extent(self._root, {})
        except _Unbounded:
            return
        if extent.depth <= limits.max_depth:
            self.surely_within = (limits.max_event_bytes - extent.size) // extent.size_per_byte

    def check(self, framed: bytes) -> None:
        """Raises EventError."""
        _Walk(framed, self._limits).visit(self._root, 0)


def _type(schema: AvroSchema, named: dict[str, AvroSchema], made: dict[str, _Type]) -> _Type:
    if isinstance(schema, list):
        if any(isinstance(branch, list) for branch in schema):
            raise ValueError("a union holds a union")
        return _Type("union", 0, [_type(branch, named, made) for branch in schema])
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    kind = schema["type"]
    if kind == "record":
        if schema["name"] not in made:
            record = made[schema["name"]] = _Type(kind, 2 + sum(len(each["name"]) + 3 for each in schema["fields"]))
            record.parts = [_type(each["type"], named, made) for each in schema["fields"]]
        return made[schema["name"]]
    if kind in ("array", "map"):
        return _Type(kind, 1, [_type(schema["items" if kind == "array" else "values"], named, made)])
    if kind == "enum":
        return _Type(kind, 2, symbol_sizes=list(map(len, schema["symbols"])))
    if kind == "fixed" and not (type(schema["size"]) is int and schema["size"] >= 0):
        raise ValueError("a fixed type has no proper size")
    if kind == "fixed" or kind in _WIDTHS:
        return _Type("fixed", 4 if kind == "null" else 1, width=schema.get("size", _WIDTHS.get(kind)))
    return _Type("long" if kind in ("int", "long") else "bytes")


def _extent(of: _Type, known: dict[_Type, _Extent | None]) -> _Extent:
    """`known` has None for the types that are being measured, so meeting one of those is recursion."""
    if of in known:
        if extent := known[of]:
            return extent
        raise _Unbounded
    known[of] = None
    parts = [_extent(part, known) for part in of.parts]
    per_byte = max((part.size_per_byte for part in parts), default=1)
    depth = max((part.depth for part in parts), default=0)
    if of.kind == "record":
        size = of.size + sum(part.size for part in parts)
        extent = _Extent(size, per_byte, depth + 1, any(part.takes_bytes for part in parts))
    elif of.kind in ("array", "map"):
        if of.kind == "array" and not parts[0].takes_bytes:
            raise _Unbounded
        extent = _Extent(of.size, per_byte + parts[0].size + 1, depth + 1, True)
    else:
        size = of.size + max([0, *of.symbol_sizes, *(part.size for part in parts)])
        extent = _Extent(size, per_byte, depth, of.kind != "fixed" or of.width > 0)
    known[of] = extent
    return extent


class _Walk:
    """Each step adds to the size, so the limit on size also bounds the time."""

    def __init__(self, framed: bytes, limits: Limits) -> None:
        self._framed = framed
        self._limits = limits
        self._at = PREFIX_BYTES
        self._room = limits.max_event_bytes

    def visit(self, of: _Type, depth: int) -> None:
        if of.kind == "union":
            of = of.parts[self._index(len(of.parts), "union has no branch")]
        self._spend(of.size)
        if of.kind == "fixed":
            self._skip(of.width)
        elif of.kind == "long":
            self._long()
        elif of.kind == "bytes":
            self._skip(self._long())
        elif of.kind == "enum":
            self._spend(of.symbol_sizes[self._index(len(of.symbol_sizes), "enum has no symbol")])
        elif depth >= self._limits.max_depth:
            raise too_deep(self._limits)
        elif of.kind == "record":
            for part in of.parts:
                self.visit(part, depth + 1)
        else:
            while count := self._block():
                self._spend(count)  # the commas
                if count * of.parts[0].size > self._room:
                    raise too_large(self._limits)
                for _ in range(count):
                    if of.kind == "map":
                        self._skip(self._long())
                    self.visit(of.parts[0], depth + 1)

    def _block(self) -> int:
        """How many items the next block of an array or a map has. After a negative count comes the block's length."""
        count = self._long()
        if count < 0:
            self._long()
        return abs(count)

    def _index(self, count: int, complaint: str) -> int:
        index = self._long()
        if not 0 <= index < count:
            raise mismatch(self._framed, f"the {complaint} number {index}")
        return index

    def _long(self) -> int:
        value, self._at = read_zigzag(self._framed, self._at)
        return value

    def _skip(self, length: int) -> None:
        if length < 0:
            raise mismatch(self._framed, "a length is negative")
        self._at += length
        if self._at > len(self._framed):
            raise cut_short(self._framed)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise too_large(self._limits)
