import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import tensorwright as tw
from tests.support.raw_inputs import photo, pictures, pixels_of, saved, turned


def decoder(shape=("n",), **options):
    data = tw.placeholder(tw.String, shape, "image")
    rows = data if len(shape) == 1 else tw.reshape(data, [-1])
    return tw.Session(tw.Model.from_outputs({"pixels": tw.image.decode(rows, **options)}))


def decoded(data, **options):
    with decoder(**options) as session:
        return session.run({"image": [data]})["pixels"].numpy()[0]


def test_every_kind_of_file_comes_out_upright_and_rgb():
    files = list(pictures().values())
    with decoder() as session:
        for data, row in zip(files, session.map((data,) for data in files), strict=True):
            expected = pixels_of(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
            np.testing.assert_array_equal(row["pixels"], expected, strict=True)
        with pytest.raises(tw.InputError, match=r"Give tw.image.decode a size"):
            session.run({"image": files})


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_orientation_and_16_bits_give_the_plain_picture(format):
    grey = photo().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    np.testing.assert_array_equal(decoded(turned(photo(), format)), pixels_of(photo()))
    np.testing.assert_array_equal(decoded(saved(deep, format)), pixels_of(grey))


def test_resizing_and_cropping_are_pillows():
    data = saved(photo(), "BMP")
    np.testing.assert_array_equal(
        decoded(data, size=(30, 50)), pixels_of(photo().resize((50, 30), Image.BILINEAR))
    )
    scaled = pixels_of(photo().resize((640 * 64 // 427, 64), Image.BICUBIC))
    np.testing.assert_array_equal(decoded(data, shortest_edge=64, method="cubic"), scaled)
    cropped = decoded(data, size=56, shortest_edge=64, method="cubic")
    assert np.abs(cropped.astype(int) - scaled[4:60, 19:75]).max() <= 1


def test_a_long_thin_picture_is_not_scaled_whole():
    thread = saved(Image.new("RGB", (1, 60_000), "red"), "PNG")
    assert decoded(thread, size=224, shortest_edge=256)[0, 0].tolist() == [255, 0, 0]
    with pytest.raises(tw.InputError, match="would be scaled to"):
        decoded(thread, shortest_edge=256)


def claiming(side):
    """A small file whose header says that it is `side` pixels square."""
    data = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved(photo(), "JPEG")[:5000], "damaged"),
        (b"", "got none"),
        (b"<html>", "start with b'<html>'"),
        (b"photos/cat.jpg", "got the name 'photos/cat.jpg'"),
        (saved(photo(), "PPM"), "Expected the bytes of a JPEG"),
        (saved(photo().convert("F"), "TIFF"), "floating-point"),
        (claiming(9000), "9,000 by 9,000 pixels, over the limit"),
        (claiming(100_000), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_picture_fails_its_row_alone(data, cause):
    good = saved(photo(), "JPEG")
    with decoder(size=8) as session:
        block = {"image": np.array([good, data, good], object)}
        outcomes = session._batcher().start([block], ["pixels"])()
        with pytest.raises(tw.InputError, match=f"Row 1: .*{cause}"):
            session.run({"image": [good, data]})
    assert [type(outcome.result) for outcome in outcomes] == [list, tw.InputError, list]


@pytest.mark.parametrize("shape", [(), ("n", 1)])
def test_bytes_pass_through_other_ops_on_their_way(shape):
    data = saved(photo(), "JPEG")
    with decoder(shape, size=4) as session:
        pixels = session.run({"image": [[data]] if shape else data})["pixels"]
    np.testing.assert_array_equal(pixels, [decoded(data, size=4)])


def test_a_constant_picture_can_be_evaluated():
    data = saved(photo(), "JPEG")
    pixels = tw.evaluate(tw.image.decode(tw.constant([data]), size=4))
    np.testing.assert_array_equal(pixels, [decoded(data, size=4)])


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 9, "shortest_edge": 8}, {"method": "x"}])
def test_impossible_options_are_refused(options):
    with pytest.raises(tw.InputError):
        tw.image.decode(tw.placeholder(tw.String, ["n"]), **options)
