import contextlib

import numpy as np
import pytest

from backend.domain.errors import CorruptFileError, StorageError
from backend.storage.embedding_cache import EmbeddingCache


def open_cache(path):
    return contextlib.closing(EmbeddingCache(path))


def test_embedding_cache_recovers_from_any_corrupt_byte(tmp_path):
    path = tmp_path / "vectors.sqlite"
    with open_cache(path) as cache:
        cache.add_embeddings("output", [1, 2], np.eye(2))
    content = path.read_bytes()
    for offset in np.flatnonzero(np.frombuffer(content, np.uint8))[::5]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x80]) + content[offset + 1 :])
        embeddings = None
        for _ in range(2):
            with contextlib.suppress(CorruptFileError), open_cache(path) as cache:
                missing_keys = sorted({1, 2} - cache.get_keys("output"))
                cache.add_embeddings("output", missing_keys, np.eye(3)[missing_keys, 1:])
                embeddings = cache.get_embeddings("output", [1, 2])
        np.testing.assert_array_equal(embeddings, np.eye(2), f"offset {offset}")


def test_embedding_cache_persists_what_is_retained(tmp_path):
    path = tmp_path / "vectors.sqlite"
    with open_cache(path) as cache:
        cache.add_embeddings("output", [1, 2, 3], np.eye(3))
        cache.add_embeddings("old output", [1], np.ones((1, 2)))
        cache.retain({"output"}, {1, 3})
        cache.record_commit("encoder", "first")
        cache.record_commit("encoder", "second")
    with open_cache(path) as cache:
        np.testing.assert_array_equal(cache.get_embeddings("output", [3, 2]), [[0, 0, 1], [np.nan] * 3])
        assert not cache.get_keys("old output")
        assert cache.get_commit("encoder") == "first"


def test_get_embeddings_accepts_a_deletion_by_another_connection(tmp_path):
    with open_cache(tmp_path / "vectors.sqlite") as server_cache:
        server_cache.add_embeddings("output", [1, 2], np.eye(2))
        with open_cache(tmp_path / "vectors.sqlite") as command_cache:
            server_cache.retain({"output"}, {1})
            np.testing.assert_array_equal(command_cache.get_embeddings("output", [1, 2]), [[1, 0], [np.nan] * 2])


def test_embedding_cache_replaces_a_corrupt_file(tmp_path):
    (path := tmp_path / "vectors.sqlite").write_bytes(b"corrupt" * 1000)
    with open_cache(path) as cache:
        assert not cache.get_keys("output")


def test_add_embeddings_keeps_the_file_if_the_disk_is_full(tmp_path):
    with open_cache(tmp_path / "vectors.sqlite") as cache:
        cache.add_embeddings("output", [1], np.ones((1, 50_000)))
        cache._connection.execute("pragma max_page_count = 1")
        with pytest.raises(StorageError, match="free space"):
            cache.add_embeddings("output", [2], np.ones((1, 50_000)))
        assert cache.get_keys("output") == {1}
        assert cache.get_embeddings("output", [1]).all()
