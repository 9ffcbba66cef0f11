"""Class folders, and folders of unlabelled images."""

import copy
import os
from collections.abc import Iterator

import numpy as np

from tfpipe import files
from tfpipe.data import record_files
from tfpipe.data.image_files import FileSource, file_stamps
from tfpipe.data.source import Column, OwnFiles, Request, Source, compact
from tfpipe.data.splits import TRAIN, are_several, named_for_splits, splits_in
from tfpipe.errors import InputError, check_utf8

# Files that describe the folder that holds them: Hugging Face's, and TensorFlow Datasets'.
METADATA = ("metadata.jsonl", "metadata.csv")
TFDS_INFO = "dataset_info.json"

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "lost+found"}
# Any other file is taken for an image, so that one of an unknown kind is listed as unreadable.
_NOT_IMAGES = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".pdf", ".log"),
    *(".py", ".ipynb", ".sh", ".flags", ".ini", ".db", ".xmp", ".aae", ".xlsx", ".lnk"),
    *(".zip", ".tar", ".gz", ".tgz", ".h5", ".keras", ".npy", ".npz", ".jsonl", ".parquet"),
)
_NOTICES = {"license", "licence", "readme", "copying", "notice"}


def takes(request: Request) -> bool:
    """A folder; or, without labels, one image."""
    data = request.data
    if files.is_folder(data):
        return True
    if request.labelled or request.paths != [data] or "record" in os.path.basename(data).lower():
        return False
    return not record_files.has_bytes(data) or record_files.compression_of(data) is None


def open_source(request: Request) -> Source:
    path = request.data
    if not files.is_folder(path):
        tree = Tree(os.path.dirname(path), request.own_files)
        return tree.source(compact([os.path.basename(path)]))
    tree = Tree(path, request.own_files)
    return (
        class_folders(tree, path) if request.labelled else tree.source(compact(tree.walk("", ())))
    )


def images_under(root: str, own_files: OwnFiles) -> Iterator[str]:
    return Tree(root, own_files).walk("", ())


def top_folders(root: str, own_files: OwnFiles) -> list[str]:
    """Those that hold an image."""
    tree, top = Tree(root, own_files), (os.path.realpath(root),)
    folders = (name for name, is_folder in tree.entries("") if is_folder)
    return [name for name in folders if any(tree.walk(name, top))]


def class_folders(tree: "Tree", root: str) -> Source:
    entries = tree.entries("")
    top = (os.path.realpath(root),)
    folders = [name for name, is_folder in entries if is_folder and not tree.loops(name, top)]
    listed = {name: compact(tree.walk(name, top)) for name in folders}
    # One with tfpipe's own files and no image, such as runs/, is no class.
    classes = [name for name in folders if len(listed[name]) or name not in tree.with_own_files]
    if not classes:
        raise InputError(
            f"{root} has no class folders. Give a CSV of labels, or use `predict` without labels."
        )
    _refuse_if_too_high(tree, root, classes)
    found = [listed[name] for name in classes]
    source = tree.source(np.concatenate(found))
    codes = np.repeat(np.arange(len(classes), dtype=np.int32), [len(ids) for ids in found])
    source.labels = {"label": Column(classes, codes, from_folders=True)}
    if loose := [name for name, is_folder in entries if not is_folder]:
        source.notes.append(
            f"{len(loose)} file(s) outside the class folders, such as {loose[0]}, have no label "
            "and are left out."
        )
    if empty := [name for name, ids in zip(classes, found, strict=True) if not len(ids)]:
        source.notes.append(f"{len(empty)} class folder(s), such as {empty[0]}, have no images.")
    return source


class Tree:
    """Lists the images under `root`, and counts the documents that it passes over.

    Files that tfpipe wrote are left out, or a second run would read the first one's.
    """

    def __init__(self, root: str, own_files: OwnFiles) -> None:
        self.own_files = own_files
        self.with_own_files: set[str] = set()  # Top folders.
        self._own: set[str] = set()
        self._root = root
        self._documents = 0
        self._first_document = ""

    def source(self, ids: np.ndarray) -> Source:
        if not len(ids):
            raise InputError(f"There are no images under {self._root}.")
        source = self.source_of(ids)
        if self._documents:
            source.notes.append(
                f"{self._documents} file(s), such as {self._first_document}, are not images and "
                "are left out."
            )
        return source

    def source_of(self, ids: np.ndarray) -> Source:
        return FileSource(root=self._root, ids=ids, stamps=file_stamps(self._root, ids))

    def listing(self, relative: str) -> list[tuple[str, bool]]:
        return files.entries(files.join(self._root, relative))

    def entries(self, relative: str) -> list[tuple[str, bool]]:
        folder = files.join(self._root, relative)
        try:
            found = self.listing(relative)
        except PermissionError:
            raise InputError(f"You have no permission to read {folder}.") from None
        start = f"{relative}/" if relative else ""
        own = {start + name for name in self.own_files(folder, (name for name, _ in found))}
        self._own |= own
        self.with_own_files.update(name.partition("/")[0] for name in own)
        kept = []
        for entry in found:
            name, is_folder = entry
            lowered = name.lower()
            if lowered.startswith(".") or lowered in _LITTER or start + name in self._own:
                continue
            if not name.isascii():
                check_utf8(files.join(folder, name))
            if is_folder or not (lowered.endswith(_NOT_IMAGES) or lowered in _NOTICES):
                kept.append(entry)
            elif relative:  # Beside the class folders, documents are usual.
                self._documents += 1
                self._first_document = self._first_document or f"{relative}/{name}"
        return kept

    def loops(self, relative: str, ancestors: tuple[str, ...]) -> bool:
        """A link to a folder that holds it would list the same images again."""
        real = os.path.join(os.path.realpath(files.join(self._root, relative)), "")
        return any(os.path.join(ancestor, "").startswith(real) for ancestor in ancestors)

    def walk(self, relative: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        ancestors = (*ancestors, os.path.realpath(files.join(self._root, relative)))
        for name, is_folder in self.entries(relative):
            path = f"{relative}/{name}" if relative else name
            if not is_folder:
                yield path
            elif not self.loops(path, ancestors):
                yield from self.walk(path, ancestors)


def _refuse_if_too_high(tree: Tree, root: str, classes: list[str]) -> None:
    """The root holds one folder, or splits such as `train` and `test`, with the classes inside."""
    splits = named_for_splits(classes)
    if len(classes) > 1 and (len(splits) < 2 or splits_in(*splits) == {TRAIN}):
        return
    for name in splits or classes:
        inside = copy.copy(tree).entries(name)
        described = (files.join(root, f"{name}/{one}") for one in (*METADATA, TFDS_INFO))
        has_classes = len(inside) > 1 and all(is_folder for _, is_folder in inside)
        if has_classes or any(map(files.exists, described)):
            raise InputError(
                f"{root} is one level above the class folders. "
                f"Did you mean --data={files.join(root, name)}?"
            )
    if len(splits) == len(classes) and are_several(splits):
        raise InputError(
            f"The folders of {root} are splits, not classes: {', '.join(classes[:8])}. "
            "Give a table of paths and labels, or use `predict` on one of them."
        )
