"""`--mask_dir`: images in a folder or a table, each with the mask that is named after it."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tfpipe import files
from tfpipe.data.header import IMAGE_NAME
from tfpipe.data.source import Column, Request, Source
from tfpipe.data.sources import folders, pack, table
from tfpipe.errors import InputError

_MASK = (
    r"(?:masks?|labels?|gt|ground_?truth|seg|segmentations?|annotations?|anno|trimaps?|lab|[lm]"
    r"|manual1|1stho|gt(?:fine|coarse)_label(?:train)?ids)"
)
_IMAGE = r"(?:images?|imgs?|sat|rgb|leftimg8bit|training|test)"
_MASK_AFFIX = re.compile(rf"[-_. ]{_MASK}$|^(?:mask|label|gt|seg)[-_. ]?(?![a-z])|^mask[-_. ]")
_IMAGE_AFFIX = re.compile(rf"[-_. ]{_IMAGE}$|^(?:image|img)[-_. ]?(?![a-z])|^image[-_. ]")
_MASK_FOLDER = re.compile(r"masks?|labels?|gt|ground_?truth|segmentations?|annotations?|trimaps")
_IMAGE_FOLDER = re.compile(r"images?|imgs?|\.")

_Key = tuple[str, ...]  # Folders, and then a stem.


def takes(request: Request) -> bool:
    return request.options.mask_dir is not None


def open_source(request: Request) -> Source:
    mask_dir = request.options.mask_dir or ""
    is_path = isinstance(request.data, str)
    is_table = is_path and table.takes(request)
    if not (is_table or (is_path and files.is_folder(request.data) and not pack.takes(request))):
        raise InputError("--mask_dir needs a folder of images, or a table of them, as --data.")
    if not files.is_folder(mask_dir):
        raise InputError(f"There is no folder at --mask_dir={mask_dir}.")
    if request.labelled and request.options.label_column:
        raise InputError("--mask_dir and --label_column both say where the masks are. Drop one.")
    source = (table if is_table else folders).open_source(_without(request, request.data, mask_dir))
    is_shared = files.identity(source.root) == files.identity(mask_dir)
    if is_shared and not is_table:
        is_image = ~_are_masks(source.ids.tolist())
        source.ids, source.stamps = source.ids[is_image], source.stamps[is_image]
        if not len(source):
            raise InputError(f"{request.data} has only masks. Give the images' folder as --data.")
    if request.labelled:
        names = folders.open_source(_without(request, mask_dir, request.data)).ids.tolist()
        images = {files.absolute(path) for path in source.input_files()}
        names = [n for n in names if files.absolute(files.join(mask_dir, n)) not in images]
        matched = _match(source, names, mask_dir)
        paths = [files.join(mask_dir, name) for name in matched]
        source.labels = {"mask": Column(paths, np.arange(len(paths), dtype=np.int32))}
        if not is_table and (spare := sorted(set(names) - set(matched))):
            source.notes.append(
                f"{len(spare)} file(s) in --mask_dir, such as {spare[0]}, belong to no image."
            )
    return source


def _without(request: Request, data: str, other: str) -> Request:
    """For the files of `data`, without those of the folder `other` if that is inside it."""
    skipped = {files.identity(other)} - {files.identity(data)}

    def left_out(folder: str, names: Iterable[str]) -> set[str]:
        return set(names) if files.identity(folder) in skipped else request.own_files(folder, names)

    options = dataclasses.replace(request.options, data=data)
    return dataclasses.replace(request, options=options, labelled=False, own_files=left_out)


def _are_masks(ids: list[str]) -> np.ndarray:
    """Among images: by their names or folders, or as the PNG beside a JPEG."""
    jpegs = {id_.rpartition(".")[0] for id_ in ids if id_.lower().endswith((".jpg", ".jpeg"))}
    twins = {id_ for id_ in ids if id_.lower().endswith(".png") and id_[:-4] in jpegs}
    keys = list(map(_key, ids))
    plain = [(*key[:-1], _MASK_AFFIX.sub("", key[-1], count=1)) for key in keys]
    # One that has a mask is an image, though knee_L ends as CamVid's masks do.
    owners = {own for own, key in zip(plain, keys, strict=True) if own != key}
    owners |= set(map(_key, twins))
    return np.array(
        [
            (own != key and key not in owners)
            or any(map(_MASK_FOLDER.fullmatch, id_.casefold().split("/")[:-1]))
            or id_ in twins
            for id_, own, key in zip(ids, plain, keys, strict=True)
        ]
    )


def _key(path: str) -> _Key:
    """Without folders such as `images` and `masks`, in which the two sides differ."""
    *parents, name = path.casefold().split("/")
    while IMAGE_NAME.fullmatch(name):  # Twice in a.jpg.png.
        name = name.rpartition(".")[0]
    kept = (p for p in parents if not (_MASK_FOLDER.fullmatch(p) or _IMAGE_FOLDER.fullmatch(p)))
    return (*kept, name)


def _match(source: Source, names: list[str], mask_dir: str) -> list[str]:
    """One side may have more folders above it than the other, but never different ones."""
    whole: dict[_Key, list[str]] = collections.defaultdict(list)
    tails: dict[_Key, list[str]] = collections.defaultdict(list)
    for name in names:
        *parents, stem = _key(name)
        for own in {stem, _MASK_AFFIX.sub("", stem, count=1)}:
            whole[*parents, own].append(name)
            for start in range(1, len(parents) + 1):
                tails[*parents[start:], own].append(name)

    def candidates(id_: str) -> Iterator[list[str] | None]:
        *parents, stem = _key(id_)
        for own in (stem, _IMAGE_AFFIX.sub("", stem, count=1)):
            yield whole.get((*parents, own)) or tails.get((*parents, own))
            yield from (whole.get((*parents[at:], own)) for at in range(1, len(parents) + 1))

    owners: dict[str, str] = {}
    matched, unmatched = [], []
    lost = set(source.missing(np.arange(len(source))).tolist())
    for index, id_ in enumerate(source.ids):
        found = next(filter(None, candidates(id_)), [])
        if len(found) > 1:
            raise InputError(
                f"The mask of {id_} could be {found[0]} or {found[1]} in {mask_dir}. Give a "
                "--mask_dir with only one of them, or a table of images and masks."
            )
        if found and owners.setdefault(found[0], id_) != id_:
            raise InputError(
                f"{found[0]} in {mask_dir} could be the mask of {owners[found[0]]} or of {id_}. "
                "Give a table of images and masks."
            )
        matched.append(found[0] if found else "")
        unmatched += [id_] * (not found and index not in lost)
    if unmatched:
        raise InputError(
            f"{len(unmatched)} of {len(source)} images have no mask in {mask_dir}, such as "
            f"{unmatched[0]}. A mask has its image's name, with any extension, and may add a "
            "suffix such as _mask. For other names, give a table of images and masks."
        )
    return matched
