import warnings

import pytest

import softdraw


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file with the given name, and return its path."""

    def write(content, name="vectors.txt", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def refusal():
    """Return the message with which a file is refused, having checked that it is one line and names the file."""

    def refusal(path, read=softdraw.read_vectors, **options):
        with pytest.raises(softdraw.SoftdrawError) as caught:
            read(path, **options)
        message = str(caught.value)
        assert isinstance(caught.value, ValueError)
        assert message.startswith(str(path))
        assert message.isprintable()
        return message

    return refusal
