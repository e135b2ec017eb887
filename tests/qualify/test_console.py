import pytest
from omnia_guest.qualify.lab import console


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        (b"[ 3.1] Kernel panic - not syncing: VFS", "a kernel panic"),
        (b"[\x1b[0;1;31mFAILED\x1b[0m] Failed to start ssh.service.\r", "a failed unit"),
        (b"[ 9.0] BUG: unable to handle page fault", "a kernel fault"),
        (b"traps: etcd[1] trap invalid opcode ip:1", "a crashed program"),
        (b"Out of memory: Killed process 9", "a lack of memory"),
        (b"EXT4-fs error (device vda2)", "a disk error"),
        (b"You are in emergency mode.", "emergency mode"),
        (b"error: bad shim signature.", "a Secure Boot refusal"),
    ],
)
def test_trouble_is_found_with_its_line(raw, kind):
    (found,) = console.scan(console.readable(b"before\r\n" + raw + b"\nafter"))
    assert found.startswith(kind)
    assert "before" not in found and "after" not in found and "\x1b" not in found


def test_a_busy_host_and_ordinary_lines_are_no_trouble():
    assert console.scan("watchdog: BUG: soft lockup - CPU#0\n[  OK  ] Started ssh.\nDEBUG: panic=10") == []


def test_a_key_on_the_console_does_not_reach_the_record():
    key = b"-----BEGIN OPENSSH PRIVATE KEY-----\r\nc2VjcmV0\r\n-----END OPENSSH PRIVATE KEY-----"
    assert "c2VjcmV0" not in console.readable(key)
