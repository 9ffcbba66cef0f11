"""A zip of class folders, or of unlabelled images."""

import contextlib
import itertools
import zipfile
from collections.abc import Iterator

from tfpipe.data import shards
from tfpipe.data.containers import Container
from tfpipe.data.source import Request, Source
from tfpipe.data.sources.archive import DEFLATED, STORED, Member, open_folders, plain_name
from tfpipe.errors import InputError, recorded_warnings

_KINDS = {zipfile.ZIP_STORED: STORED, zipfile.ZIP_DEFLATED: DEFLATED}
_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800


def takes(request: Request) -> bool:
    return shards.has(request, shards.ZIP)


def open_source(request: Request) -> Source:
    containers = list(map(Container.at, shards.choose(request, shards.ZIP)[0]))
    members = itertools.chain.from_iterable(itertools.starmap(_members, enumerate(containers)))
    return open_folders(request, containers, members)


def _members(number: int, container: Container) -> Iterator[tuple[str, Member]]:
    with container.open() as file:
        try:
            with recorded_warnings():
                listed = sorted(zipfile.ZipFile(file).infolist(), key=lambda i: i.header_offset)
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise container.damaged("a whole zip file", file) from None
        end = 0
        for info in listed:
            # Members that share their bytes are how a small zip unpacks to terabytes.
            if not end <= info.header_offset < container.version[0] - info.compress_size:
                raise container.damaged("a whole zip file", file)
            end = info.header_offset + info.compress_size + 1
    for info in listed:
        if info.flag_bits & _IS_ENCRYPTED:
            raise InputError(f"{container.path} is encrypted. Unpack it with its password.")
        if (kind := _KINDS.get(info.compress_type)) is None:
            raise InputError(
                f"{container.path} is compressed by another method than deflate. Unpack it."
            )
        size = min(info.file_size, 2**62)
        member = Member(number, info.header_offset, size, kind, info.compress_size, info.CRC)
        yield plain_name(_name(info)) + "/" * info.filename.endswith(("/", "\\")), member


def _name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    if not (info.flag_bits & _IS_UTF8 or info.filename.isascii()):
        with contextlib.suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename
