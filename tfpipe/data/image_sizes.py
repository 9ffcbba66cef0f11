"""The images' own sizes, which their canvases no longer show."""

import contextlib
import threading

import numpy as np

from tfpipe.data import tiff
from tfpipe.data.decode import check_size, open_header, with_reason
from tfpipe.data.orientation import UPRIGHT, Turn, turn_of
from tfpipe.data.source import Source
from tfpipe.errors import InputError

_PNG_METADATA = (b"eXIf", b"exif", b"XML:com.adobe.xmp")


def size_of(content: bytes, *, ignore_exif: bool) -> tuple[int, int]:
    """The height and width that `read_image` gives it, by its header."""
    if (page := tiff.first_page(content)) is not None:  # Always turned, as by Pillow.
        with with_reason(content):
            size, turn = tiff.shape_of(page)[:2], Turn.of(page.tags.valueof("Orientation"))
            check_size(*size)
    else:
        image = open_header(content)
        # Pillow would decode a PNG's pixels, to look for metadata after them.
        is_upright = image.format == "PNG" and not any(word in content for word in _PNG_METADATA)
        size, turn = image.size[::-1], UPRIGHT if ignore_exif or is_upright else turn_of(image)
    return size[::-1] if turn.transposes else size


def are_turned(source: Source, indices: np.ndarray) -> np.ndarray:
    """Which of some readable images would trade height and width under the other --ignore_exif."""
    turned = [
        one.index
        for one in (source.contents(np.sort(indices)) if source.is_encoded else ())
        if size_of(one.image, ignore_exif=True) != size_of(one.image, ignore_exif=False)
    ]
    return np.isin(indices, turned)


def other_exif_setting(source: Source) -> tuple[str, str]:
    """The advice to read the images the other way up, and a word for the pixels as so read."""
    if source.ignore_exif:
        return "Drop --ignore_exif", "upright"
    return "Add --ignore_exif", "stored"


class ImageSizes:
    """Read from the files' headers when they are first asked for. Threads may share it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._known = np.zeros((len(source), 2), np.int32)
        self._reading = threading.Lock()

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        """[images, 2]: heights and widths."""
        source = self.source
        if not source.is_encoded:
            if None in (size := list(source.image_spec.shape[:2])):
                raise InputError(
                    "The data set does not fix its images' size, which this task needs. Set it "
                    "with tf.ensure_shape, or give files, which may differ in size."
                )
            return np.tile(np.array(size, np.int32), (len(indices), 1))
        if source.file_of(0):
            self._read(np.sort(indices[self._known[indices, 0] == 0]))
        else:
            with self._reading:  # All at once, as some files can only be read from their start.
                if not self._known.any():
                    self._read(np.arange(len(source), dtype=np.int32))
        for index in indices[self._known[indices, 0] == 0]:
            raise InputError(f"{source.name_of(index)} was changed or removed during the run.")
        return self._known[indices]

    def _read(self, indices: np.ndarray) -> None:
        for one in self.source.contents(indices) if len(indices) else ():
            with contextlib.suppress(ValueError):  # The feed reports an unreadable image.
                self._known[one.index] = size_of(one.image, ignore_exif=self.source.ignore_exif)
