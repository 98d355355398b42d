import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

import tensorwright as tw
from tensorwright._runtime.session import core_of
from tests.support.raw_inputs import photo, pictures, pixels_of, saved, turned

DOT = Image.new("RGB", (8, 8))


def decoder(shape=("n",), **options):
    data = tw.placeholder(tw.String, shape, "image")
    rows = data if len(shape) == 1 else tw.reshape(data, [-1])
    return tw.Session(tw.Model.from_outputs({"pixels": tw.image.decode(rows, **options)}))


def decoded(data, **options):
    with decoder(**options) as session:
        return session.run({"image": [data]})["pixels"].numpy()[0]


def test_every_kind_of_file_comes_out_upright_and_rgb():
    files = [data for name, data in pictures().items() if name != "alpha.png"]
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


def heic(*frames, **options):
    file = pillow_heif.from_bytes("RGB", frames[0].size, frames[0].tobytes())
    for frame in frames[1:]:
        file.add_from_pillow(frame)
    file.save(stored := io.BytesIO(), **options)
    return stored.getvalue()


def test_heic_and_avif_come_out_upright():
    small = photo().resize((96, 64))
    on_its_side = Image.open(io.BytesIO(turned(small, "PNG")))
    files = heic(small), turned(small, "AVIF"), heic(on_its_side, exif=on_its_side.info["exif"])
    for data in files:
        assert np.abs(decoded(data).astype(int) - pixels_of(small)).mean() < 8


def see_through():
    """Files of a clear pixel and a black one."""
    rgba = Image.fromarray(np.uint8([[[9, 9, 9, 0], [0, 0, 0, 255]]]))
    grey = Image.fromarray(np.uint8([[9, 0]]))
    yield from (saved(rgba, format, lossless=True) for format in ("PNG", "WEBP", "TIFF", "GIF"))
    yield saved(rgba.convert("LA"), "PNG")
    yield saved(grey, "PNG", transparency=9)
    yield saved(grey.convert("P"), "PNG", transparency=9)
    yield saved(grey.convert("RGB"), "PNG", transparency=(9, 9, 9))
    yield saved(Image.fromarray(np.uint16([[9, 0]])), "PNG", transparency=9)


def test_transparency_is_laid_over_white():
    with decoder() as session:
        for pixels in session.run({"image": list(see_through())})["pixels"].tolist():
            assert pixels == [[[255] * 3, [0] * 3]]
    half = saved(Image.new("RGBA", (1, 1), (255, 0, 0, 128)), "PNG")
    assert decoded(half).tolist() == [[[255, 127, 127]]]


def grey_tiff(bits, samples, photometric=1, more=()):
    """Two pixels in a row."""
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 277: 1, 278: 1}
    tags |= {279: len(samples), **dict(more)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, x, 0) for tag, x in sorted(tags.items()))
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 12) + samples.ljust(4, b"\0") + directory


@pytest.mark.parametrize(
    ("bits", "samples", "photometric"),
    [
        (4, b"\x0f", 1),
        (12, b"\x00\x0f\xff", 1),
        (16, b"\0\0\xff\xff", 1),
        (1, b"\x80", 0),
        (8, b"\xff\0", 0),
        (16, b"\xff\xff\0\0", 0),
    ],
)
def test_a_tiffs_depth_and_polarity(bits, samples, photometric):
    assert decoded(grey_tiff(bits, samples, photometric))[0, :, 0].tolist() == [0, 255]


def test_previews_and_frames_are_not_pages():
    red, blue = Image.new("RGB", (16, 16), "red"), Image.new("RGB", (16, 16), "blue")
    with TiffImagePlugin.AppendingTiffWriter(pyramid := io.BytesIO()) as file:
        red.save(file, "TIFF")
        file.newFrame()
        blue.resize((8, 8)).save(file, "TIFF", tiffinfo={254: 1})
        file.newFrame()
        files = [pyramid.getvalue()]
    files += [saved(red, x, save_all=True, append_images=[blue]) for x in ("MPO", "GIF")]
    for data in files:
        np.testing.assert_allclose(decoded(data), pixels_of(red), atol=2)


def test_damaged_exif_is_passed_over():
    data = saved(Image.new("RGB", (4, 2), "red"), "PNG", exif=b"Exif\0\0nonsense")
    assert decoded(data).shape == (2, 4, 3)


PEAK = """
import sys
from tests.sources.test_pictures import decoded
from benchmarks.harness import peak_megabytes
data, before = sys.stdin.buffer.read(), peak_megabytes()
pixels = decoded(data, size=224, method="lanczos")
print(round(peak_megabytes() - before), pixels[0, 0, 0], pixels[-1, -1, 0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize(
    ("size", "format"), [((12000, 9000), "JPEG"), ((16320, 12240), "JPEG"), ((2, 2**18), "PNG")]
)
def test_the_largest_pictures_fit_the_memory_bound(size, format):
    picture = Image.new("L", size)
    picture.paste(255, (0, 0, size[0], size[1] // 2))
    data = saved(picture, format)
    said = subprocess.check_output([sys.executable, "-c", PEAK], input=data)
    megabytes, top, bottom = map(int, said.split())
    assert (top, bottom) == (255, 0)
    assert megabytes < 400


def test_resizing_and_cropping_are_pillows():
    data = saved(photo(), "BMP")
    np.testing.assert_array_equal(
        decoded(data, size=(30, 50)), pixels_of(photo().resize((50, 30), Image.BILINEAR))
    )
    scaled = pixels_of(photo().resize((640 * 64 // 427, 64), Image.BICUBIC))
    np.testing.assert_array_equal(decoded(data, shortest_edge=64, method="cubic"), scaled)
    cropped = decoded(data, size=56, shortest_edge=64, method="cubic")
    assert np.abs(cropped.astype(int) - scaled[4:60, 19:75]).max() <= 1
    # The margin is 39, and torchvision rounds 19.5 up.
    cropped = decoded(data, size=56, shortest_edge=64, method="cubic", crop_rounding="even")
    np.testing.assert_array_equal(cropped, scaled[4:60, 20:76])


def test_a_long_thin_picture_is_not_scaled_whole():
    thread = saved(Image.new("RGB", (1, 60_000), "red"), "PNG")
    assert decoded(thread, size=224, shortest_edge=256)[0, 0].tolist() == [255, 0, 0]
    with pytest.raises(tw.InputError, match="would be scaled to"):
        decoded(thread, shortest_edge=256)


def claiming(width, height):
    """A small file whose header says that it has this size."""
    data = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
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
        (claiming(9000, 9000), "9,000 by 9,000 pixels, over the limit"),
        (claiming(100_000, 100_000), "over the limit"),
        (claiming(1, 60_000_000), "over the limit of 262,144 a side"),
        (grey_tiff(8, b"ab", more={322: 65520, 323: 65520}), "tiles of 65,520"),
        (grey_tiff(8, b"ab", more={339: 2}), "signed"),
        (grey_tiff(8, b"ab", more={254: 1}), "raw data"),
        (grey_tiff(14, b"abcd"), "a kind that Pillow cannot read"),
        (saved(DOT, "TIFF", save_all=True, append_images=[DOT]), "several pages"),
        (heic(DOT, DOT), "several pages"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_picture_fails_its_row_alone(data, cause):
    good = saved(photo(), "JPEG")
    with decoder(size=8) as session:
        block = {"image": np.array([good, data, good], object)}
        outcomes = core_of(session).batcher().start([block], ["pixels"])()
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
