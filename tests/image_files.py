"""Seeded pixels, and the bytes of image files that hold them."""

import io
import struct
import zlib

import cv2
import numpy as np
import tifffile

from tests import samples

RANDOM = np.random.default_rng(0)
RGB12 = RANDOM.integers(0, 4096, (6, 8, 3), np.uint16)
GREY12 = RGB12[..., :1]
RGB16 = RANDOM.integers(0, 65536, (6, 8, 3), np.uint16)
GREY16 = RGB16[..., :1]
BANDS = RANDOM.integers(0, 10000, (6, 8, 13), np.uint16)
RGBA = samples.noise(6, 8, 4)


def encoded(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def exif(orientation, order="<", kind=3):
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    start = {"<": b"II*\0", ">": b"MM\0*"}[order]
    return (
        b"Exif\0\0" + start + struct.pack(order + "IHHHI", 8, 1, 0x112, kind, 1) + value + bytes(4)
    )


def png_chunk(tag, body):
    return struct.pack(">I", len(body)) + tag + body + struct.pack(">I", zlib.crc32(tag + body))


def png(values, significant=None):
    content = cv2.imencode(".png", values[..., ::-1])[1].tobytes()
    chunk = png_chunk(b"sBIT", bytes([significant] * values.shape[-1])) if significant else b""
    return content[:33] + chunk + content[33:]


def tiff(values, photometric="minisblack", **options):
    if values.ndim == 3 and values.shape[-1] > 1:
        options = {"planarconfig": "contig", **options}
    tifffile.imwrite(content := io.BytesIO(), values.squeeze(), photometric=photometric, **options)
    return content.getvalue()
