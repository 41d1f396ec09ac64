import json
import logging

from provision.remote import Fleet
from tests.support.sshd import Site


def test_a_docker_request_is_shown_without_its_query(tmp_path, monkeypatch, caplog):
    body = json.dumps({"ApiVersion": "1.41"})
    answer = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    (tmp_path / "answer").write_text(f"glmctl-begin\n{answer}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    caplog.set_level(logging.DEBUG, "provision")
    server = Site(tmp_path).serve(f"ForceCommand cat {tmp_path}/answer; cat >/dev/null")
    try:
        with Fleet() as fleet:
            engine = fleet.connect([server.node()]).or_raise()["gpu01"].engine
            engine.commit("c", changes="ENV TOKEN=hush", conf={"Env": ["TOKEN=hush"]})
    finally:
        server.stop()
    assert "gpu01$ docker system dial-stdio" in caplog.messages
    assert "gpu01> POST /v1.41/commit" in caplog.messages
    assert "hush" not in caplog.text
