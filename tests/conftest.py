"""Options and plugins for every test tier. Unit tests load this file too, so it imports nothing that is slow."""

from hypothesis import settings

pytest_plugins = ["tests.live.fixtures"]

settings.register_profile("quick", max_examples=300)
settings.register_profile("long", max_examples=10_000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--studio-version", help="the Label Studio version to test against (default: the demo's)")
    parser.addoption("--postgres", action="store_true", help="run Label Studio on PostgreSQL")
    parser.addoption("--within", type=float, help="fail if recovering from a fault takes more seconds than this")
