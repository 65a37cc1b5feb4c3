import io

import numpy as np
from PIL import Image

from backend.task_sync.media_cache import FETCH_BACKOFF, MediaCache
from backend.task_sync.media_decoding import decode_task_image


def fetch_image(task_id, url):
    """Decode a uniform image whose pixel value is `url`. Any URL other than a number gives an invalid file."""
    buffer = io.BytesIO(b"nothing")
    if url.isdecimal():
        Image.fromarray(np.full((100, 100, 3), int(url), np.uint8)).save(buffer, "PNG")
    return decode_task_image(buffer.getvalue())


def fetch_all(cache, url_by_key):
    for key, url in url_by_key.items():
        cache.start_fetch(key, key, url)
    cache.collect_fetches(block=True)


def load_pixel_values(cache, keys):
    return {key: image[0, 0, 0] for key in keys if (image := cache.load(key)) is not None}


def test_media_cache_evicts_least_recently_used_file_at_limit(tmp_path, clock):
    cache = MediaCache(fetch_image, tmp_path, 100_000, clock)
    fetch_all(cache, {1: "1", 2: "2", 3: "3"})
    cache.load(1)
    fetch_all(cache, {4: "4"})

    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 100_000
    assert load_pixel_values(MediaCache(fetch_image, tmp_path, 100_000, clock), [1, 2, 3, 4]) == {1: 1, 3: 3, 4: 4}


def test_media_cache_fetches_corrupt_file_again_and_records_failure(tmp_path, clock):
    cache = MediaCache(fetch_image, tmp_path, 10**6, clock)
    fetch_all(cache, {1: "1", 2: "invalid"})
    assert "not an image" in cache.failures[2].cause

    (tmp_path / "1.npy").write_bytes(b"")
    assert load_pixel_values(cache, [1, 2]) == {}
    fetch_all(cache, {1: "1"})
    assert list(load_pixel_values(cache, [1, 2])) == [1]

    cache.retain(set())
    assert (list(tmp_path.iterdir()), cache.failures) == ([], {})


def test_media_cache_retries_failure_only_after_backoff(tmp_path, clock):
    cache = MediaCache(fetch_image, tmp_path, 10**6, clock)
    fetch_all(cache, {1: "invalid"})
    fetch_all(cache, {1: "1"})
    assert (cache.load(1), cache.has_due_retries) == (None, False)

    clock.advance(FETCH_BACKOFF.initial_seconds)
    assert cache.has_due_retries
    fetch_all(cache, {1: "1"})
    assert (load_pixel_values(cache, [1]), cache.failures) == ({1: 1}, {})
