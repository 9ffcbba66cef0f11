"""The members of zip and tar files, read where they lie, and the class folders that they form."""

import contextlib
import dataclasses
import posixpath
import struct
import uuid
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from tfpipe import files
from tfpipe.data import shards
from tfpipe.data.containers import MOST_BYTES, TOO_LARGE, Container, ContainerSource, stamps_in
from tfpipe.data.header import lists_labelled_files
from tfpipe.data.source import Content, Request, Source, compact
from tfpipe.data.sources.folders import METADATA, Tree, class_folders
from tfpipe.errors import InputError, suggestion

# How a member is held.
IN_TAR, STORED, DEFLATED, BROKEN_LINK, SPARSE, ABSENT = range(6)
_FAULTS = {
    BROKEN_LINK: "a link to no file in the archive",
    SPARSE: "a sparse file, which cannot be read from a tar",
    ABSENT: "a label without an image",
}
_DEEPEST = 64
# A larger member is read only when a decoder is free for it, as dozens of items wait in line.
_WAITING_BYTES = 2**24
_LATER = b"\0" + uuid.uuid4().bytes  # Then the index. No member can be taken for it.
_ZIP_HEADER = struct.Struct("<26xHH")  # The lengths of the two fields that follow it.


class Member(NamedTuple):
    container: int
    offset: int
    size: int
    kind: int = IN_TAR
    packed_size: int = 0
    checksum: int = 0


def read_member(file: IO[bytes], member: Member) -> bytes:
    """Raises ValueError with the reason why it cannot be read."""
    _, offset, size, kind, packed_size, checksum = member
    if max(size, packed_size) > MOST_BYTES or kind in _FAULTS:
        raise ValueError(_FAULTS.get(kind, TOO_LARGE))
    file.seek(offset)
    if kind == IN_TAR:
        return file.read(size)
    try:  # `zipfile` takes several times longer for a small image, and keeps 500 bytes for each.
        file.read(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))))
        content = file.read(packed_size)
        if kind == DEFLATED:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
    except (struct.error, zlib.error):
        raise ValueError("damaged in the zip: it cannot be unpacked") from None
    if len(content) != size or zlib.crc32(content) != checksum:
        raise ValueError("damaged in the zip: its checksum is wrong")
    return content


@dataclasses.dataclass(kw_only=True)
class ArchiveSource(ContainerSource):
    members: np.ndarray  # A row for each image, with the fields of a `Member`.

    @classmethod
    def of(
        cls, containers: list[Container], members: np.ndarray, inside: str = "", **fields: Any
    ) -> "ArchiveSource":
        """`inside` is the folder of the archive that the ids start from."""
        numbers, offsets = members[:, :2].T
        return cls(
            root=_root(containers),
            stamps=stamps_in(containers, numbers, offsets, inside),
            containers=containers,
            container_of=numbers,
            members=members,
            **fields,
        )

    def contents_of(self, container: int, file: IO[bytes], run: np.ndarray) -> Iterator[Content]:
        for index in run.tolist():
            try:
                yield Content(index, read_member(file, self.members[index].tolist()))
            except ValueError as error:
                yield Content(index, b"", str(error))

    def items(self, indices: np.ndarray) -> Iterator[tuple[int, bytes]]:
        containers, offsets, sizes = self.members[indices, :3].T
        order = np.lexsort((offsets, containers))
        indices, is_large = indices[order], sizes[order] > _WAITING_BYTES
        yield from super().items(indices[~is_large])
        yield from ((index, _LATER + b"%d" % index) for index in indices[is_large].tolist())

    def content_on_host(self, item: bytes) -> bytes:
        if item.startswith(_LATER):
            [(_, item)] = super().items(np.array([int(item.removeprefix(_LATER))]))
        return super().content_on_host(item)


def _root(containers: list[Container]) -> str:
    paths = [one.path for one in containers]
    return paths[0] if len(paths) == 1 else shards.folder_of(paths)


def plain_name(name: str) -> str:
    """The path that unpacking would give the member."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def chosen_folder(request: Request) -> str:
    """Of `pets.zip/test`. Empty for the whole archive."""
    return plain_name(shards.archive_and_folder(request.data)[1])


def open_folders(
    request: Request, containers: list[Container], members: Iterable[tuple[str, Member]]
) -> Source:
    """By the rules for folders. A name that ends in a slash is a folder's."""
    contents, inside = _Contents(containers, members), chosen_folder(request)
    if inside not in contents.folders:
        known = suggestion(inside, sorted(filter(None, contents.folders)))
        raise InputError(f"{containers[0].path} has no folder {inside!r}.{known}")
    while wrapper := _ArchiveTree(contents, inside).wrapper():
        inside = posixpath.join(inside, wrapper)
    tree = _ArchiveTree(contents, inside)
    if request.labelled:
        _refuse_labelled_metadata(containers, contents.folders[inside])
        return class_folders(tree, shards.as_data(request, inside))
    return tree.source(compact(tree.walk("", ())))


def _refuse_labelled_metadata(containers: list[Container], names: dict[str, Member | None]) -> None:
    """Its labels would overrule the folders' once it is unpacked."""
    for name in METADATA:
        if member := names.get(name):
            container, content = containers[member.container], b""
            with container.open() as file, contextlib.suppress(ValueError):
                content = read_member(file, member)
            if lists_labelled_files(content):
                raise InputError(f"{container.path} has its labels in {name}. Unpack it.")


class _Contents:
    """`folders` has each folder's names, with a file's member, or None for a folder."""

    def __init__(self, containers: list[Container], members: Iterable[tuple[str, Member]]) -> None:
        self.containers = containers
        self.folders: dict[str, dict[str, Member | None]] = {"": {}}
        for path, member in members:
            if path.count("/") > _DEEPEST:
                where = containers[member.container].path
                raise InputError(f"{where} has folders that are more than {_DEEPEST} deep.")
            folder, _, name = path.rpartition("/")
            names = self._folder(folder)
            # Within one archive a later member replaces an earlier one, as in unpacking.
            if (earlier := names.get(name)) and earlier.container != member.container:
                both = " and ".join(containers[one.container].path for one in (earlier, member))
                raise InputError(f"{path} is in both {both}. Give one of them as --data.")
            if name and names.get(name, member) is not None:
                names[name] = member

    def _folder(self, path: str) -> dict[str, Member | None]:
        if path not in self.folders:
            parent, _, name = path.rpartition("/")
            self._folder(parent)[name], self.folders[path] = None, {}
        return self.folders[path]


class _ArchiveTree(Tree):
    def __init__(self, contents: _Contents, inside: str) -> None:
        path = files.join(_root(contents.containers), inside).rstrip("/")
        # Without its record's content, a folder of tfpipe's is known by the record's name.
        super().__init__(path, lambda _, names: {n for n in names if n.startswith(".tfpipe-")})
        self._contents, self._start = contents, f"{inside}/" if inside else ""

    def wrapper(self) -> str | None:
        """The folder around everything, as zipping a data set's folder leaves one."""
        entries = self.entries("")
        if len(entries) != 1 or not entries[0][1]:
            return None
        are_folders = [is_folder for _, is_folder in self.entries(entries[0][0])]
        return entries[0][0] if sum(are_folders) > 1 or all(are_folders) else None

    def listing(self, relative: str) -> list[tuple[str, bool]]:
        names = self._contents.folders[(self._start + relative).rstrip("/")]
        return sorted((name, member is None) for name, member in names.items())

    def loops(self, relative: str, ancestors: tuple[str, ...]) -> bool:
        return False

    def source_of(self, ids: np.ndarray) -> Source:
        paths = ((self._start + id_).rpartition("/") for id_ in ids)
        members = np.array([self._contents.folders[folder][name] for folder, _, name in paths])
        return ArchiveSource.of(self._contents.containers, members, self._start, ids=ids)
