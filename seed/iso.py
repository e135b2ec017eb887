"""Write and read a small ISO that cloud-init can read. The same contents always give the same bytes."""

import io
from collections.abc import Mapping
from pathlib import PurePosixPath

import pycdlib

_SECTOR = 2048
# 2000-01-01 00:00:00 UTC, in ECMA-119's forms for a directory record and for a volume.
_RECORD_DATE = bytes([100, 1, 1, 0, 0, 0, 0])
_VOLUME_DATE = b"2000010100000000\0"


def image(label: str, contents: Mapping[str, str]) -> bytes:
    """`contents` maps paths, such as `user-data` or `openstack/latest/user_data`, to text."""
    iso = pycdlib.PyCdlib()
    iso.new(interchange_level=3, joliet=3, rock_ridge="1.09", vol_ident=label, app_ident_str="OMNIA-GUEST")
    folders = {PurePosixPath(): ""}  # the ISO 9660 name of each; readers use Rock Ridge's or Joliet's
    for number, (name, text) in enumerate(contents.items()):
        path, data = PurePosixPath(name), text.encode()
        for folder in reversed(path.parents):
            if folder not in folders:
                folders[folder] = f"{folders[folder.parent]}/DIR{len(folders)}"
                iso.add_directory(folders[folder], rr_name=folder.name, joliet_path=f"/{folder}")
        plain = f"{folders[path.parent]}/FILE{number}.;1"
        iso.add_fp(io.BytesIO(data), len(data), plain, rr_name=path.name, joliet_path=f"/{path}")
    out = io.BytesIO()
    iso.write_fp(out)
    iso.close()
    _fix_dates(out.getbuffer())
    return out.getvalue()


def contents(data: bytes) -> dict[str, str]:
    """What `image` was given."""
    iso, found = pycdlib.PyCdlib(), {}
    iso.open_fp(io.BytesIO(data))
    for folder, _, names in iso.walk(rr_path="/"):
        for path in (PurePosixPath(folder, name) for name in names):
            iso.get_file_from_iso_fp(text := io.BytesIO(), rr_path=str(path))
            found[str(path).lstrip("/")] = text.getvalue().decode()
    iso.close()
    return found


def _fix_dates(iso: memoryview) -> None:
    """pycdlib stamps everything with the local time, and has no setting for that."""
    start = 16 * _SECTOR
    while iso[start] != 255:  # the descriptors of ISO 9660 and Joliet, then a terminator
        for date in (813, 830, 864):  # created, modified, effective
            iso[start + date : start + date + 17] = _VOLUME_DATE
        iso[start + 174 : start + 181] = _RECORD_DATE
        _fix_folder(iso, iso[start + 156 : start + 190])
        start += _SECTOR


def _fix_folder(iso: memoryview, folder: memoryview) -> None:
    at = _number(folder, 2) * _SECTOR
    end = at + _number(folder, 10)
    while at < end:
        record = iso[at : at + iso[at]]
        at += len(record) or _SECTOR - at % _SECTOR  # no record crosses a sector's end
        if record:
            record[18:25] = _RECORD_DATE
            _fix_rock_ridge(iso, record[33 + (record[32] | 1) :])
            if record[25] & 2 and bytes(record[33 : 33 + record[32]]) not in (b"\0", b"\1"):
                _fix_folder(iso, record)


def _fix_rock_ridge(iso: memoryview, entries: memoryview) -> None:
    while len(entries) >= 4 and entries[2]:
        entry, entries = entries[: entries[2]], entries[entries[2] :]
        if bytes(entry[:2]) == b"TF":
            entry[5:] = _RECORD_DATE * (len(entry[5:]) // 7)
        elif bytes(entry[:2]) == b"CE":  # more entries, elsewhere
            start = _number(entry, 4) * _SECTOR + _number(entry, 12)
            _fix_rock_ridge(iso, iso[start : start + _number(entry, 20)])


def _number(data: memoryview, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")
