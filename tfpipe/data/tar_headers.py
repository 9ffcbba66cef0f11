"""Lists a tar file: ustar, GNU or pax.

`tarfile` takes longer over a header than a small image takes to score, and may not notice a cut.
"""

import posixpath
import zlib
from collections.abc import Iterator
from typing import IO

from tfpipe.data.containers import Container
from tfpipe.data.sources.archive import BROKEN_LINK, IN_TAR, SPARSE, Member, plain_name
from tfpipe.errors import InputError, check_utf8

_BLOCK = 512
_BLANK = bytes(_BLOCK)
_MOST_PADDING = _MOST_HEADER = 2**22
_MOST_LINKS = 8  # In a row.
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz, zstd
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}


def members_of(number: int, container: Container) -> list[tuple[str, Member]]:
    """With each link's target in its place. A folder's name ends in a slash."""
    members, targets = [], {}
    with container.open() as file:
        try:
            for kind, name, link, offset, size in _headers(file, container.version[0]):
                if kind == b"5":
                    members.append((f"{name}/", Member(number, offset, 0)))
                elif kind in b"12":  # A hard link's target starts from the top.
                    start = posixpath.dirname(name) if kind == b"2" else ""
                    targets[name] = plain_name(posixpath.join(start, link))
                    members.append((name, Member(number, offset, 0, BROKEN_LINK)))
                elif kind in b"07\0S":
                    held = SPARSE if kind == b"S" else IN_TAR
                    members.append((name, Member(number, offset, size, held)))
        except InputError:
            raise
        except ValueError:
            file.seek(0)
            if file.read(6).startswith(_COMPRESSED):
                raise InputError(
                    f"{container.path} is compressed, so its images cannot be read where they "
                    "lie. Decompress it to a plain .tar, as gunzip does, or unpack it."
                ) from None
            raise container.damaged("a tar file", file) from None
    if not targets:
        return members
    by_name = dict(members)

    def followed(name: str) -> str:
        for _ in range(_MOST_LINKS):
            name = targets.get(name, name)
        return name

    return [
        (name, by_name.get(followed(name), member) if member.kind == BROKEN_LINK else member)
        for name, member in members
    ]


def _headers(file: IO[bytes], length: int) -> Iterator[tuple[bytes, str, str, int, int]]:
    """Each member's type, name, link, offset and size. Raises ValueError if the file is damaged."""
    extended: dict[bytes, bytes] = {}
    offset = padding = 0
    while offset < length:
        file.seek(offset)
        header, offset = file.read(_BLOCK), offset + _BLOCK
        # More may follow the padding, as tars can be joined with `cat`.
        if (padding := padding + _BLOCK if header == _BLANK else 0) > _MOST_PADDING:
            raise ValueError
        if padding:
            continue
        if len(header) < _BLOCK or _number(header[148:156]) != _checksum(header):
            raise ValueError
        kind, size = header[156:157], _number(header[124:136])
        if kind in b"xLK":
            if size > _MOST_HEADER:
                raise ValueError
            text = file.read(size)
            extended |= _pax_fields(text) if kind == b"x" else {_LONG_NAMES[kind]: _ended(text)}
        else:
            name = _ended(header[:100])
            if header[345] and header[257:263] == b"ustar\0":
                name = _ended(header[345:500]) + b"/" + name
            size = 0 if kind in b"123456" else int(extended.get(b"size", size))
            name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
            link = extended.get(b"linkpath") or _ended(header[157:257])
            kind = b"S" if b"GNU.sparse.name" in extended else b"5" if name[-1:] == b"/" else kind
            yield kind, plain_name(_text(name)), link.decode(errors="replace"), offset, size
            extended = {}
        if size < 0:
            raise ValueError
        offset += -(-size // _BLOCK) * _BLOCK
    if not padding:
        raise ValueError


def _checksum(header: bytes) -> int:
    """The sum of its bytes, with spaces for the checksum's own. Adler-32 has 1 more than a sum."""
    halves = (header[:148] + b" " * 8 + header[156:256], header[256:])
    return (zlib.adler32(halves[0]) & 0xFFFF) + (zlib.adler32(halves[1]) & 0xFFFF) - 2


def _number(field: bytes) -> int:
    number = int.from_bytes(field[1:]) if field[0] == 0x80 else int(_ended(field) or b"0", 8)
    if number < 0:
        raise ValueError
    return number


def _pax_fields(text: bytes) -> dict[bytes, bytes]:
    """Of records such as b"14 path=a.png\\n", which start with their own length."""
    fields, start = {}, 0
    while start < len(text) and text[start]:
        space = text.index(b" ", start)
        if (start := start + int(text[start:space])) <= space:
            raise ValueError
        key, _, value = text[space + 1 : start - 1].partition(b"=")
        fields[key] = value
    return fields


def _ended(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _text(name: bytes) -> str:
    return check_utf8(name.decode(errors="surrogateescape"))
