import hashlib

from hypothesis import given
from hypothesis import strategies as st
from omnia_guest.configure.cluster import snapshots

DATABASE = b"-----BEGIN CERTIFICATE-----\nours\n-----END CERTIFICATE-----\n".rjust(2048, b"\1")
SNAPSHOT = DATABASE + hashlib.sha256(DATABASE).digest()


def test_a_snapshot_says_whose_it_is(tmp_path):
    (path := tmp_path / "a.db").write_bytes(SNAPSHOT)
    ours = DATABASE.lstrip(b"\1").decode()
    assert snapshots.is_whole(path)
    assert [snapshots.is_of(path, each) for each in (ours, ours.replace("ours", "else"), "")] == [
        True,
        False,
        False,
    ]


@given(st.integers(0, len(SNAPSHOT) - 1), st.booleans())
def test_any_cut_or_changed_byte_shows(tmp_path, place, cut):
    rest = b"" if cut else bytes([SNAPSHOT[place] ^ 1]) + SNAPSHOT[place + 1 :]
    (path := tmp_path / "a.db").write_bytes(SNAPSHOT[:place] + rest)
    assert not snapshots.is_whole(path)
