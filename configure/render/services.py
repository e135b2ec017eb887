"""systemd settings for containerd and the kubelet."""

from collections.abc import Mapping

from ..remote import File

ACTIVATE = (("systemctl", "daemon-reload"), ("systemctl", "try-restart", "containerd", "kubelet"))


def files(settings: Mapping[str, str]) -> list[File]:
    text = "[Service]\n" + "".join(f"{key}={value}\n" for key, value in settings.items())
    return [
        File(f"/etc/systemd/system/{unit}.service.d/50-omnia-guest-tuning.conf", text)
        for unit in ("containerd", "kubelet")
    ]
