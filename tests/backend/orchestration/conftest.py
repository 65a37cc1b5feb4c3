from tests.backend.fakes.fixtures import *  # noqa: F403
