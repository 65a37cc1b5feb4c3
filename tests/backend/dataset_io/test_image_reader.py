from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from backend.dataset_io import read_examples
from backend.domain.errors import UserError

IMAGES = np.arange(2 * 4 * 5, dtype=np.uint8).reshape(2, 4, 5)


def encode_png(intensity):
    buffer = BytesIO()
    Image.new("L", (5, 4), intensity).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(params=["directory", "zip", "windows zip"])
def read_files(request, tmp_path):
    def write_and_read_files(files):
        if request.param == "directory":
            for name, content in files.items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(content)
            return read_examples(tmp_path)
        with ZipFile(tmp_path / "images.zip", "w") as archive:
            for name, content in files.items():
                archive.writestr(name if request.param == "zip" else name.replace("/", "\\"), content)
        return read_examples(tmp_path / "images.zip")

    return write_and_read_files


@pytest.mark.parametrize("path_prefix", ["", "data/train/"])
def test_read_examples_labels_image_with_directory_name(read_files, path_prefix):
    ignored_files = dict.fromkeys(
        [".DS_Store", "cat/Thumbs.db", "__MACOSX/cat/._1.png", "README.md", "cat/notes.txt"], b"x"
    )
    images = {"été/1.PNG": encode_png(2), "cat/1.png": encode_png(1), "unlabelled.png": encode_png(3)}
    examples = read_files(ignored_files | {path_prefix + name: content for name, content in images.items()})
    assert examples.labels == ["cat", None, "été"]
    assert [(image.shape, image.max()) for image in examples.items] == [
        ((4, 5, 3), intensity) for intensity in (1, 3, 2)
    ]


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"a/1.png": encode_png(0), "b/2.heic": b"x"}, r"b/2\.heic cannot be read"),
        ({"train/a/1.png": encode_png(0), "test/a/1.png": encode_png(0)}, "subdirectory of a class directory"),
        ({"1.png": encode_png(0)}, "None of the examples has a label"),
        ({"table.csv": b"text,label"}, "no examples"),
    ],
)
def test_read_examples_reports_cause_for_invalid_directory(read_files, files, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_files(files)


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": ["1", "0"]},
        {"labels": [b"1", b"0"]},
        {"labels": [1.0, 0.0]},
        {"labels": [[1], [0]], "images": IMAGES[..., None]},
        {"labels": [0, 1], "classes": ["1", "0"]},
    ],
)
def test_read_examples_reads_npz_arrays(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **{"images": IMAGES} | arrays)
    examples = read_examples(tmp_path / "a.npz")
    assert np.array_equal(examples.items, IMAGES)
    assert examples.labels == ["1", "0"]


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"x_train": IMAGES}, "has 'x_train'"),
        ({"images": IMAGES / 255}, "float64.*Save it as uint8"),
        ({"images": np.zeros((2, 3, 8, 8), np.uint8)}, r"shape \(2, 3, 8, 8\)"),
        ({"images": IMAGES, "labels": [0]}, "2 images need"),
        ({"images": IMAGES, "labels": np.eye(2)}, "can have one label"),
        ({"images": IMAGES, "labels": [0, -1], "classes": ["a", "b"]}, r"labels\[1\] is -1"),
        ({"images": IMAGES, "labels": np.array(["a", None])}, "not of Python objects"),
    ],
)
def test_read_examples_reports_cause_for_invalid_npz(tmp_path, arrays, expected_message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=expected_message):
        read_examples(tmp_path / "a.npz")
