"""The model cache, against a mock hub on loopback and against the real MiniLM."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
import transformers as hf

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.config import ModelConfig
from sgs.config.head import HeadConfig
from sgs.detectors.hammer.small import SmallConfig
from sgs.regions.sam import SamPeople
from sgs.scoring.contrastive_gap import ContrastiveGap
from sgs.scoring.crop_caption import STS_MODEL
from sgs.scoring.feature_distance import FeatureDistance
from sgs.scoring.head_file import read_head_info
from sgs.scoring.networks.sentences import SentenceSimilarity

MODEL, FIRST_COMMIT, SECOND_COMMIT = "test/bert", "a" * 40, "b" * 40
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "man", "moon"]


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, parts = self.server, self.path.partition("?")[0].split("/")
        server.paths.append(self.path)
        commit = next((part for part in parts if len(part) == 40), server.main_commit)
        if "resolve" in parts:
            body = server.files.get(parts[-1])
        elif "tree" in parts:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
                for name, data in server.files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            body = json.dumps({"id": MODEL, "sha": commit}).encode()
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def mock_hub(tmp_path, monkeypatch, empty_cache):
    """Serves a BERT whose only weights are `pytorch_model.bin`."""
    config = hf.BertConfig(vocab_size=7, hidden_size=12, num_hidden_layers=1, intermediate_size=8)
    torch.save(hf.BertModel(config).state_dict(), tmp_path / "weights.bin")
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.paths, server.main_commit = [], FIRST_COMMIT
    server.files = {
        "config.json": config.to_json_string().encode(),
        "pytorch_model.bin": (tmp_path / "weights.bin").read_bytes(),
        "tokenizer_config.json": b"{}",
        "vocab.txt": "\n".join(VOCABULARY).encode(),
    }
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_minilm_is_completed_after_its_config_was_cached_alone(empty_cache):
    hub.resolve_model_file(STS_MODEL, "config.json")
    hub.resolve_model_file(STS_MODEL, "model.safetensors")
    similarity = SentenceSimilarity(STS_MODEL, torch.device("cpu"))
    cosines = similarity(["a man in a suit"], ["a volcano on the moon"])
    assert cosines == pytest.approx([0.028], abs=1e-3)


def test_a_tokenizer_from_an_empty_cache_has_its_vocabulary(mock_hub):
    assert hub.load_pretrained(hf.AutoTokenizer, MODEL).tokenize("man moon") == ["man", "moon"]
    assert not any(path.endswith(".bin") for path in mock_hub.paths)


def test_later_downloads_stay_at_the_cached_commit(mock_hub):
    vocabulary = hub.resolve_model_file(MODEL, "vocab.txt")
    mock_hub.main_commit = SECOND_COMMIT
    assert hub.resolve_model_directory(MODEL) == vocabulary.parent
    mock_hub.paths.clear()
    assert hub.get_revision(MODEL) == FIRST_COMMIT
    assert hub.resolve_model_file(MODEL, "vocab.txt") == vocabulary
    hub.load_pretrained_model(hf.AutoModel, MODEL)
    assert mock_hub.paths == []


def test_an_incomplete_cache_is_refused_offline(mock_hub, monkeypatch):
    hub.resolve_model_file(MODEL, "config.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="tokenizer files are missing"):
        hub.load_pretrained(hf.AutoTokenizer, MODEL)


def test_a_bin_only_model_starts_no_conversion(mock_hub, monkeypatch):
    monkeypatch.setattr("transformers.modeling_utils.Thread", pytest.fail)
    assert hub.load_pretrained_model(hf.AutoModel, MODEL).config.hidden_size == 12
    assert not any("safetensors" in path or "discussions" in path for path in mock_hub.paths)


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize("source", ["file", "directory", "data set"])
def test_a_timeout_of_years_does_not_overflow(mock_hub, monkeypatch, tmp_path, setting, source):
    monkeypatch.setattr(huggingface_hub.constants, setting, 1_500_000_000)
    if source == "file":
        directory = hub.resolve_model_file(MODEL, "vocab.txt").parent
    elif source == "directory":
        directory = hub.resolve_model_directory(MODEL)
    else:
        hub.download_data(MODEL, "vocab.txt", directory := tmp_path / "data")
    assert (directory / "vocab.txt").read_text().split() == VOCABULARY


@pytest.mark.parametrize("cached_commit", [None, SECOND_COMMIT])
def test_a_pinned_model_ignores_the_main_branch(mock_hub, monkeypatch, cached_commit):
    mock_hub.main_commit = SECOND_COMMIT
    if cached_commit:
        assert hub.get_revision(MODEL) == cached_commit
    monkeypatch.setitem(hub.PINNED_COMMITS, MODEL, FIRST_COMMIT)
    assert hub.get_revision(MODEL) == FIRST_COMMIT
    assert hub.find_model_file(MODEL, "vocab.txt").parent.name == FIRST_COMMIT
    assert hub.resolve_model_directory(MODEL).name == FIRST_COMMIT


def test_the_default_models_are_pinned():
    names = {
        read_head_info(HeadConfig().weights_file).model,
        ModelConfig().text_encoder,
        SmallConfig().image_model,
        SmallConfig().text_model,
        read_head_info(HeadConfig().weights_file).patch_model,
        SamPeople.model,
        SamPeople.detector,
        ContrastiveGap.model,
        FeatureDistance.model,
        STS_MODEL,
    }
    assert names <= hub.PINNED_COMMITS.keys()


def test_an_absent_optional_file_is_requested_in_one_run_only(mock_hub):
    assert hub.find_model_file(MODEL, "vocab.txt", download=False) is None
    assert hub.find_model_file(MODEL, "vocab.txt").read_text().split() == VOCABULARY
    assert hub.find_model_file(MODEL, "tokenizer.model") is None
    mock_hub.paths.clear()
    assert hub.find_model_file(MODEL, "tokenizer.model") is None
    assert hub.find_model_file(MODEL, "vocab.txt").is_file()
    assert mock_hub.paths == []


def test_an_optional_file_is_not_retried_offline(mock_hub, monkeypatch):
    hub.resolve_model_file(MODEL, "config.json")
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    with socket.socket() as closed_port:  # Bound but not listening, so connections are refused.
        closed_port.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert hub.find_model_file(MODEL, "vocab.txt") is None
        assert delays == []
        with pytest.raises(InputError, match="sgs prepare"):
            hub.resolve_model_file(MODEL, "vocab.txt")
    assert delays  # A required file is retried.
