"""Pretrained weights, from a mirror on this computer and from none."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.file_download
import huggingface_hub.utils._http
import pytest
import timm
import torch
from safetensors.torch import save

from course_lib.layers import build_backbone, hub


@pytest.fixture
def use_endpoint(tmp_path, monkeypatch):
    """Do what HF_ENDPOINT does, which the library reads only on import."""

    def use(port):
        address = f"http://127.0.0.1:{port}"
        settings = {
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
            # Older releases keep a copy here.
            monkeypatch.setattr(huggingface_hub.file_download, name, value, raising=False)
        # They also keep a connection that was made offline by an earlier test.
        getattr(huggingface_hub.utils._http, "reset_sessions", lambda: None)()
        assert huggingface_hub.hf_hub_url("a/b", "c").startswith(address)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return use


@pytest.fixture
def mirror(use_endpoint):
    """The files that a mirror serves, by their path. Without any, it hangs up."""
    files, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if not files:
                return
            self.send_response(200 if self.path in files else 404)
            if self.path not in files:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", len(files.get(self.path, b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_endpoint(server.server_port)
        yield files, asked
        server.shutdown()


def test_a_backbone_gets_the_published_weights_once_with_their_normalisation(mirror):
    files, asked = mirror
    published = timm.create_model("resnet10t")
    repository = published.pretrained_cfg["hf_hub_id"]
    files[f"/{repository}/resolve/main/model.safetensors"] = save(published.state_dict())
    for first_time in (True, False):
        asked.clear()
        backbone = build_backbone("resnet10t", (32,)).eval()
        assert not asked
        backbone.load_pretrained()
        assert bool(asked) == first_time
        images = torch.rand(1, 3, 32, 32)
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        expected = published.eval().forward_features((images - mean) / std)
        torch.testing.assert_close(backbone(images), [expected])


def test_the_first_name_that_exists_is_fetched(mirror):
    mirror[0]["/a/b/resolve/main/old.bin"] = b"weights"
    assert hub.fetch("a/b", "new.safetensors", "old.bin").read_bytes() == b"weights"
    with pytest.raises(OSError, match=r"has no new\.safetensors"):
        hub.fetch("a/b", "new.safetensors")


def test_a_dead_network_is_tried_once(mirror):
    with pytest.raises(OSError, match="could not download timm/resnet10t"):
        build_backbone("resnet10t", (8,)).load_pretrained()
    assert len(mirror[1]) == 1


def test_a_closed_port_is_named_with_the_way_out(use_endpoint):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_endpoint(port := closed.getsockname()[1])
        with pytest.raises(OSError, match=f"127.0.0.1:{port}.*HF_ENDPOINT"):
            build_backbone("resnet10t", (8,)).load_pretrained()


def test_a_model_that_was_never_published_says_so():
    with pytest.raises(ValueError, match="no pretrained weights for mobilenetv2_035"):
        build_backbone("mobilenetv2_035", (8,)).load_pretrained()
