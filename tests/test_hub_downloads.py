"""`hf://` addresses, against a hub that the test serves."""

import hashlib
import http.server
import os
import threading
from pathlib import Path

import huggingface_hub
import pytest

from tests.hub_samples import (
    BATCH,
    RESNET,
    assert_same_logits,
    opened,
    save_transformers,
)
from tfpipe.config import flagfile
from tfpipe.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """To a hub on this host, whose me/net has the folder `model` as its revision v1."""
    seen, commit = [], "a" * 40

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append((self.path, self.headers["User-Agent"]))
            *_, revision, name = self.path.split("/")
            file = tmp_path / "model" / name
            error = None if file.exists() else "EntryNotFound"
            error = error if revision in ("v1", commit) else "RevisionNotFound"
            content = b"" if error else file.read_bytes()
            self.send_response(404 if error else 200)
            etag = hashlib.sha1(content).hexdigest()
            headers = {"X-Repo-Commit": commit, "ETag": etag, "Content-Length": len(content)}
            for key, value in (headers | ({"X-Error-Code": error} if error else {})).items():
                self.send_header(key, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield seen
        server.shutdown()


def test_a_revision_is_fetched_once_without_telemetry(requests, monkeypatch, capfd):
    model = save_transformers("ResNetForImageClassification", RESNET)
    os.remove("model/model.safetensors")
    model.save_pretrained("model", max_shard_size="4KB")
    needed = set(os.listdir("model"))
    Path("model/pytorch_model.bin").touch()
    capfd.readouterr()
    found = opened("hf://me/net@v1")
    assert capfd.readouterr() == ("", "")
    assert_same_logits(found, model(BATCH).logits, is_keras=False)
    assert {path.rpartition("/")[2] for path, _ in requests} == needed | {"model.safetensors"}
    assert not any("torch" in agent or "agent" in agent for _, agent in requests)
    assert not huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
    requests.clear()
    opened("hf://me/net@v1")
    assert len(requests) == 1
    with pytest.raises(InputError, match="no branch, tag or commit v2"):
        opened("hf://me/net@v2")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert opened("hf://me/net@v1").digest == found.digest
    with pytest.raises(InputError, match="is not cached"):
        opened("hf://me/other")
    with pytest.raises(InputError, match="not of the form"):
        opened("hf://me/net@")


def test_an_address_with_a_revision_replays():
    address = "hf://me/net@refs/pr/1"
    text = flagfile.as_flagfile({"model": flagfile.as_data("model", address)})
    Path("run.flags").write_text(text)
    assert flagfile.read_flagfile("run.flags") == [f"--model={address}"]
