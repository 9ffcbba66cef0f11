"""A report's pictures of the user's images. Its text is escaped, so only a picture has this tag."""

import re

from tfpipe import files

_PICTURE = re.compile(rb"<img [^>]*>")


def page_bytes(page: str, *, thumbnails: bool) -> bytes:
    return page.encode() if thumbnails else _PICTURE.sub(b"", page.encode())


def has_thumbnails(path: str) -> bool:
    return files.exists(path) and bool(_PICTURE.search(files.read(path)))
