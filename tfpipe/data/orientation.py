"""EXIF orientation, for Pillow. `exif.py` has it in TensorFlow operations."""

from PIL import ExifTags, Image

from tfpipe.errors import recorded_warnings

ORIENTATION_TAG = ExifTags.Base.Orientation.value
# The orientations that are undone by a transpose, and then by reversing the rows and the columns.
TRANSPOSED, ROWS_REVERSED, COLUMNS_REVERSED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


def upright_image(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a camera's odd ones."""
    try:
        with recorded_warnings():
            code = image.getexif().get(ORIENTATION_TAG)
    except Exception:  # Damaged metadata leaves the pixels good.
        return image
    turned = image
    for codes, turn in (
        (TRANSPOSED, Image.Transpose.TRANSPOSE),
        (ROWS_REVERSED, Image.Transpose.FLIP_TOP_BOTTOM),
        (COLUMNS_REVERSED, Image.Transpose.FLIP_LEFT_RIGHT),
    ):
        turned = turned.transpose(turn) if code in codes else turned
    turned.format = image.format
    return turned
