import shutil
import tarfile
from pathlib import Path

import pytest

from backend.storage.data_directory import DataDirectory

ARCHIVE_PATH = Path(__file__).parents[2] / "fixtures" / "released_data.tar.xz"


@pytest.fixture(scope="session")
def released_files(tmp_path_factory):
    """The extracted archive of tests/fixtures/README.md. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def copy_released_data(released_files, tmp_path):
    """A function that copies the data directory of a release, and returns the path of the copy."""
    return lambda release: shutil.copytree(released_files / release / "data", tmp_path / release)


@pytest.fixture
def open_directory():
    """A function that opens a data directory, whose connections are closed after the test."""
    directories = []

    def open_and_register(path):
        directories.append(DataDirectory(path))
        return directories[-1]

    yield open_and_register
    for directory in directories:
        directory.engine.close_connections()


@pytest.fixture
def directory(open_directory, tmp_path):
    return open_directory(tmp_path / "data")
