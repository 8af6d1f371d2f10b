import pytest

from softdraw._base.errors import InputError
from softdraw._storage.checksums import describe_files, verify_files


@pytest.fixture
def described(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "data").write_bytes(b"abc")
    (tmp_path / "list").write_bytes(b"")
    return describe_files(tmp_path, ignore=["list"])


def test_records_size_and_sha256(tmp_path, described):
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert described == {"inner/data": {"bytes": 3, "sha256": abc}}
    verify_files(tmp_path, described)


@pytest.mark.parametrize(("content", "cause"), [(b"ab", "2 bytes"), (b"abd", "checksum"), (None, "missing")])
def test_names_the_damage(tmp_path, described, content, cause):
    path = tmp_path / "inner" / "data"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=f"data .*{cause}"):
        verify_files(tmp_path, described)


@pytest.mark.parametrize("listing", [[], {"a": 1}, {"a": {}}, {"../a": {"bytes": 0, "sha256": ""}}])
def test_refuses_a_damaged_list(tmp_path, listing):
    with pytest.raises(InputError, match="list of files"):
        verify_files(tmp_path, listing)
