"""cloud-init's record of its run, as a guest reads it."""

import json

from omnia_guest.configure.onguest import host


def test_a_logged_error_that_failed_no_module_is_the_first_warning(monkeypatch):
    logged = {"WARNING": ["odd"], "DEPRECATED": ["old"]}, {"ERROR": ["bad"]}
    stages = {
        name: {"errors": [], "recoverable_errors": each}
        for name, each in zip(("init", "modules-config"), logged, strict=True)
    }
    monkeypatch.setattr(host, "read", lambda path: json.dumps({"v1": {"stage": None, **stages}}))
    found = host.cloud_init()
    assert (found["errors"], found["warnings"]) == ([], ["bad", "odd"])
