import os


def test_the_allocator_is_known():
    assert os.environ["ALLOCATOR"] in ("pool", "managed")
