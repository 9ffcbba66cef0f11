"""EXIF orientation in TensorFlow operations. An export has no Pillow to do it."""

import tensorflow as tf

from tfpipe.data.orientation import COLUMNS_REVERSED, ORIENTATION_TAG, ROWS_REVERSED, TRANSPOSED

# An entry, in either byte order, with an orientation from 2 to 8. In RE2, \C is any byte.
_TURNED = (
    r"\C*(\x01\x12\x00\x03\x00\x00\x00\x01\x00[\x02-\x08]"
    r"|\x12\x01\x03\x00\x01\x00\x00\x00[\x02-\x08]\x00"
    r"|\x01\x12\x00\x04\x00\x00\x00\x01\x00\x00\x00[\x02-\x08]"
    r"|\x12\x01\x04\x00\x01\x00\x00\x00[\x02-\x08]\x00"
    r"|tiff:Orientation(=\x22|>)[2-8]|Raw profile type exif)\C*"
)


def may_be_turned(content: tf.Tensor) -> tf.Tensor:
    """A quick look at an encoded image. It errs only towards true."""
    return tf.strings.regex_full_match(content, _TURNED)


def upright(image: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    """`image` is [height, width, channels], decoded from the JPEG or PNG `content`."""
    code = _orientation(content)

    def is_one_of(codes: tuple[int, ...]) -> tf.Tensor:
        return tf.reduce_any(tf.equal(code, codes))

    image = tf.cond(is_one_of(TRANSPOSED), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    axes = tf.where([is_one_of(ROWS_REVERSED), is_one_of(COLUMNS_REVERSED)])[:, 0]
    return tf.ensure_shape(tf.reverse(image, axes), [None, None, 3])


def _orientation(content: tf.Tensor) -> tf.Tensor:
    """From the first directory of the TIFF block that follows the EXIF marker; 0 if none."""
    is_jpeg = tf.strings.substr(content, 0, 2) == b"\xff\xd8"
    marker = tf.where(is_jpeg, b"Exif\0\0", b"eXIf")
    # The marker is added at the end too, so that there is always a block after it.
    block = tf.strings.split(content + marker, marker, maxsplit=1)[1]
    octets = tf.cast(tf.io.decode_raw(block, tf.uint8, fixed_length=2**16), tf.int32)
    is_big_endian = octets[0] == ord("M")

    def short(at: tf.Tensor | int) -> tf.Tensor:
        first, second = (tf.gather(octets, tf.minimum(at + i, 2**16 - 1)) for i in (0, 1))
        return tf.where(is_big_endian, first * 256 + second, second * 256 + first)

    directory = short(tf.where(is_big_endian, 6, 4))
    entries = directory + 2 + 12 * tf.range(short(directory))
    is_long = is_big_endian & (short(entries + 2) == 4)
    values = short(entries + 8 + 2 * tf.cast(is_long, tf.int32))
    is_orientation = (short(entries) == ORIENTATION_TAG) & (short(2) == 42)
    return tf.reduce_sum(tf.where(is_orientation, values, 0))
