import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from omnia_guest.core import events, secrets, telemetry


def test_events_are_nested_timed_and_free_of_secrets(tmp_path):
    secret = secrets.register("a-registered-passphrase")
    with telemetry.recording(tmp_path / "events.jsonl"), events.step("outer"):
        events.note(f"saw {secret}", detail=["kubeadm join --token abcdef.0123456789abcdef"])
    start, note, done = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    assert (start["event"], done["event"], "seconds" in done) == ("start", "done", True)
    assert (note["_msg"], note["step"]) == ("saw [redacted]", "outer")
    assert note["detail"] == ["kubeadm join --token [redacted]"]


def test_push_delivers_and_a_dead_receiver_is_a_warning(tmp_path):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    metrics = telemetry.write_metrics(
        tmp_path / "m.prom", [telemetry.Metric("up", "Up.", 1, {"node": 'a"b'})]
    )
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        targets = telemetry.Push(metrics_url=f"http://127.0.0.1:{server.server_port}/import")
        threading.Thread(target=server.handle_request).start()
        assert telemetry.push(targets, [], metrics) == []
    assert 'up{node="a\\"b"} 1.0' in received[0]
    assert [each.severity for each in telemetry.push(targets, [], metrics)] == ["warning"]
