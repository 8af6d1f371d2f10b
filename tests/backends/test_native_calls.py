import os

import pytest

from softdraw_plugins.native_calls import quiet_stderr


def test_only_the_noise_is_dropped_even_when_blocks_overlap(capfd):
    first, second = quiet_stderr(b"hum"), quiet_stderr(b"buzz")
    first.__enter__()
    second.__enter__()
    os.write(2, b"hum 1\nsomething real\n")
    first.__exit__(None, None, None)
    os.write(2, b"buzz 2\n")
    second.__exit__(None, None, None)
    os.write(2, b"hum 3\n")
    assert capfd.readouterr().err == "something real\nhum 3\n"


def test_an_error_ends_the_capture(capfd):
    with pytest.raises(KeyError), quiet_stderr(b"hum"):
        raise KeyError
    os.write(2, b"hum\n")
    assert capfd.readouterr().err == "hum\n"
