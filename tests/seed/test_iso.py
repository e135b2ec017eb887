import io
import os
import time

import pycdlib
from omnia_guest.seed import iso, nocloud

CONTENTS = {"user-data": "a\n", f"openstack/latest/{'long' * 15}": "b\n", "openstack/empty": ""}
CONTENTS |= {f"many/file-{number}": "c\n" for number in range(30)}


def test_the_bytes_depend_on_no_clock_zone_or_umask(tmp_path, monkeypatch):
    def make(name):
        nocloud.write_boot_seed(tmp_path / name)
        return (tmp_path / name).read_bytes(), (tmp_path / name).stat().st_mode, iso.image("x", CONTENTS)

    first, umask = make("a"), os.umask(0o077)
    try:
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("TZ", "ODD-5:45")
            elsewhere.setattr(time, "time", lambda: 2_000_000_123.5)
            time.tzset()
            assert make("b") == first
    finally:
        time.tzset()
        os.umask(umask)


def test_nested_files_read_back_under_both_kinds_of_name():
    image = pycdlib.PyCdlib()
    image.open_fp(io.BytesIO(iso.image("x", CONTENTS)))
    for name, text in CONTENTS.items():
        for kind in ("rr_path", "joliet_path"):
            image.get_file_from_iso_fp(data := io.BytesIO(), **{kind: f"/{name}"})
            assert data.getvalue().decode() == text
