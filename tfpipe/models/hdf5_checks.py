"""What HDF5 must not be given: a file that hangs it, or that leads it to other files."""

import mmap
import struct
import zipfile
from typing import IO, Any

import h5py

# The HDF5 format's "global heap", which holds text such as a model's config.
_HEAP = b"GCOL\1\0\0\0"
_HEADER = struct.Struct("<H6xQ")  # Of the heap, and of each object: its number and its size.


def refuse_zeroed_heap(path: str) -> None:
    """An unfinished download may end in zeros. HDF5 steps over an object of no size for ever."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = -1
        while 0 <= (start := content.find(_HEAP, start + 1)) <= len(content) - _HEADER.size:
            end = min(start + _HEADER.unpack_from(content, start)[1], len(content))
            at = start + _HEADER.size
            while at + _HEADER.size <= end:
                number, size = _HEADER.unpack_from(content, at)
                if not (number or size):
                    raise ValueError("part of it is zeros, as after an unfinished copy.")
                # Number 0 is the free space, whose size counts its header.
                at += _HEADER.size + size + -size % 8 if number else size


def refuse_other_files(path: str) -> None:
    """HDF5 can take a group or an array from any other file on the machine."""
    if h5py.is_hdf5(path):
        _refuse_links(path)
    if path.endswith(".keras") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as member:
            _refuse_links(member)


def _refuse_links(source: str | IO[bytes]) -> None:
    def leads_out(name: bytes, link: Any) -> bool | None:
        if link.type != h5py.h5l.TYPE_HARD:
            return True
        item = file[name]
        is_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return True if is_elsewhere else None  # Anything but None ends the visit.

    with h5py.File(source) as file:
        if file.id.links.visit(leads_out, info=True):
            raise ValueError(
                "it has HDF5 links or external storage, which can read other files. Keras writes "
                "neither: save the model again."
            )
