"""The page of `sgs serve`, with its default config and with a tiny HAMMER."""

import base64
import json
import os
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from unittest.mock import patch

import pytest

import sgs
from sgs.cli import main
from sgs.commands.page_examples import EXAMPLE_CLASSES
from sgs.commands.page_server import HOST, MAX_UPLOAD_BYTES, create_server, run_serve
from sgs.report.explanation import FACTS_NOTE

pytestmark = pytest.mark.slow
TIMEOUT_SECONDS = 60


@contextmanager
def start_server(detector):
    with socket.create_server((HOST, 0)) as listener:
        server = create_server(detector)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def detector(tiny):
    return sgs.Detector.load(config="hammer", **tiny)


@pytest.fixture(scope="module")
def port(detector):
    with start_server(detector) as port:
        yield port


@pytest.fixture(scope="module")
def default_detector():
    """The detector that `sgs serve` loads with no arguments."""
    with patch("sgs.commands.page_server.run_serve") as mock:
        assert main(["serve"]) == 0
    return mock.call_args.args[0]


@pytest.fixture(scope="module")
def default_url(default_detector):
    with start_server(default_detector) as port:
        yield f"http://{HOST}:{port}/"


@pytest.fixture(scope="module")
def photo_path(photos, tmp_path_factory):
    photos["astronaut"].save(path := tmp_path_factory.mktemp("upload") / "a.png")
    return path


@pytest.fixture
def stalled_worker(detector, monkeypatch):
    """Block `detector.predict` until `resume` is set, and record the captions that it gets."""
    started, resume, captions, predict = threading.Event(), threading.Event(), [], detector.predict

    def predict_after_resume(image, text):
        captions.append(text)
        started.set()
        assert resume.wait(TIMEOUT_SECONDS)
        return predict(image, text)

    monkeypatch.setattr(detector, "predict", predict_after_resume)
    yield started, resume, captions
    resume.set()


def submit_pair(browser, path, caption):
    browser.choose_file("#photo", path)
    browser.type_text("#caption", caption)
    browser.click_element("[type=submit]")


def paste_picture(browser, selector, text):
    """Paste `text` with a file named pasted.png, and return whether the text would be inserted."""
    return browser(f"""{{
        const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", {json.dumps(text)});
        clipboardData.items.add(new File(["pixels"], "pasted.png"));
        const options = {{clipboardData, bubbles: true, cancelable: true}};
        document.querySelector("{selector}").dispatchEvent(new ClipboardEvent("paste", options));
    }}""")


def post_json(port, path, fields, **headers):
    connection = HTTPConnection(HOST, port, timeout=60)
    headers = {"Content-Type": "application/json", **headers}
    connection.request("POST", path, json.dumps(fields), headers)
    with connection.getresponse() as response:
        reply = response.status, response.read().decode()
    connection.close()
    return reply


def test_the_default_is_the_scene_head_alone(browser, default_detector, default_url):
    assert default_detector.config == sgs.Detector.load().config
    browser.open_page(default_url)
    assert "--checkpoint" in browser.get_texts(".note")[0]
    browser.click_element("#examples button")
    assert FACTS_NOTE in browser.wait_for_texts("#result .headline")[0]
    assert browser.get_texts("[data-key$=_score] dt") == ["Scene score"]
    assert browser.get_requested_urls() == [default_url, f"{default_url}verdict"]


def test_each_example_has_the_verdict_of_its_label(browser, default_url):
    browser.open_page(default_url)
    headlines = {}
    for index, label in enumerate(browser.get_texts("#examples button"), start=1):
        browser.click_element(f"#examples button:nth-child({index})")
        (headlines[label],) = browser.wait_for_texts("#result .headline strong")
    expected = {
        "orig": "No scene mismatch found",
        "text_swap": "The caption does not match the photo",
        "scene_mismatch": "The subject does not belong in this scene",
    }
    assert len(headlines) >= 2
    assert headlines.items() <= {EXAMPLE_CLASSES[n][0]: v for n, v in expected.items()}.items()


def test_an_upload_does_not_keep_the_caption_of_an_example(browser, default_url, photo_path):
    browser.open_page(default_url)
    browser.click_element("#examples button")
    browser.wait_for_texts("#result .headline")
    browser.choose_file("#photo", photo_path)
    assert browser("caption.value") == "" and browser.get_texts("#result *") == []
    browser.click_element("#examples button")
    browser.type_text("#caption", "The user's caption")
    browser.choose_file("#photo", photo_path)
    assert browser("caption.value") == "The user's caption"


def test_a_verdict_needs_a_submit_and_an_edit_removes_it(browser, port, photo_path):
    browser.open_page(f"http://{HOST}:{port}/")
    browser.choose_file("#photo", photo_path)
    assert browser.get_texts("#status") == ["Add the photo's caption, then press Check."]
    assert browser("document.activeElement.id") == "caption"
    browser.type_text("#caption", "A flag")
    browser.click_element("[type=submit]")
    browser.wait_for_texts("#attention")
    assert len(browser.get_requested_urls()) == 3  # The page, one verdict and one attention map.
    browser.type_text("#caption", "A rocket")
    assert browser.get_texts("#result *, #attention") == []
    assert "Press Check" in browser.get_texts("#status")[0]


def test_pasted_text_does_not_replace_the_photo(browser, port, photo_path):
    browser.open_page(f"http://{HOST}:{port}/")
    browser.choose_file("#photo", photo_path)
    for selector in ("#caption", "body"):
        assert paste_picture(browser, selector, "A caption from a document")
        assert browser.get_texts("#file-name") == ["a.png"]
    for text in ("", "pasted.png"):
        browser.choose_file("#photo", photo_path)
        assert not paste_picture(browser, "#caption", text)
        assert browser.get_texts("#file-name") == ["pasted.png"]


def test_a_stalled_request_times_out_and_a_queued_one_is_not_scored(
    browser, port, photo_path, stalled_worker
):
    started, resume, captions = stalled_worker
    browser.open_page(f"http://{HOST}:{port}/")
    submit_pair(browser, photo_path, "running")
    assert started.wait(TIMEOUT_SECONDS)
    browser("pair.dataset.timeoutSeconds = 0.5")
    submit_pair(browser, photo_path, "abandoned")
    assert "did not answer within 0.5 seconds" in browser.wait_for_texts("#status.error")[0]
    browser.open_page(f"http://{HOST}:{port}/")  # The server handles the disconnect before this.
    resume.set()
    submit_pair(browser, photo_path, "last")
    assert browser.wait_for_texts("#result .caption") == ["last"]
    assert captions == ["running", "last"]


def test_an_edit_aborts_the_pending_request(browser, port, photo_path, stalled_worker):
    browser.open_page(f"http://{HOST}:{port}/")
    submit_pair(browser, photo_path, "first")
    assert stalled_worker[0].wait(TIMEOUT_SECONDS)
    browser.type_text("#caption", "edited")
    while not (failures := browser.get_events("Network.loadingFailed")):
        browser.read_message()
    assert failures[0]["canceled"] and "Press Check" in browser.get_texts("#status")[0]


def test_the_headline_is_visible_and_announced_at_390_px(browser, default_url):
    browser.open_page(default_url, width=390)
    browser.click_element("#examples button")
    (announcement,) = browser.wait_for_texts("[role=status].announcement")
    assert announcement == ". ".join(browser.get_texts("#result .headline > *"))
    (box,) = browser.map_elements("#result .headline", "e.getBoundingClientRect().toJSON()")
    assert 0 <= box["top"] < box["bottom"] <= browser("innerHeight")
    assert box["bottom"] <= browser.map_elements(".photo", "e.getBoundingClientRect().top")[0]


def test_long_explanations_are_not_clipped(browser, port, photo_path):
    browser.open_page(f"http://{HOST}:{port}/", width=390)
    submit_pair(browser, photo_path, "word " * 300)
    browser.wait_for_texts(".detail")
    browser("document.querySelector('.detail').textContent = 'A long sentence. '.repeat(30)")
    assert set(browser.map_elements(".detail, .caption", "e.scrollHeight - e.clientHeight")) == {0}


def test_an_upload_gets_its_explanation_and_attention_map(
    browser, detector, port, photo_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # No file can be spooled.
    browser.open_page(url := f"http://{HOST}:{port}/", width=390)
    submit_pair(browser, photo_path, caption := "A <b>woman</b> & a flag")
    assert "Grad-CAM" in browser.wait_for_texts("#attention")[0]
    expected = detector.predict(photo_path, caption)
    assert browser.get_texts(".caption") == [caption] and browser.get_texts("#result b") == []
    assert browser.get_texts("[data-key=hammer_score] .value") == [f"{expected.hammer_score:.3f}"]
    assert browser.map_elements("#result img, #attention img", "e.naturalWidth") == [512, 512]
    assert browser("document.documentElement.scrollWidth") <= 390
    assert browser.get_requested_urls() == [url, f"{url}verdict", f"{url}attention"]


def test_an_unreadable_file_is_named_with_the_cause(browser, port, photos, tmp_path):
    browser.open_page(f"http://{HOST}:{port}/")
    browser.click_element("[type=submit]")
    assert browser.wait_for_texts("#status.error") == ["Choose a photo first."]
    browser("""const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["not an image"], "<b>.jpg"));
        document.dispatchEvent(new DragEvent("drop", {dataTransfer}))""")
    browser.click_element("[type=submit]")
    assert "<b>.jpg: it is not an image" in browser.wait_for_texts("#status.error")[0]
    photos["coffee"].save(path := tmp_path / "a.jpg")
    for size, expected in (
        (9000, "Cannot read the image a.jpg: the file is truncated."),
        (0, "Cannot read the image a.jpg: the file is empty."),
        (MAX_UPLOAD_BYTES + 1, "a.jpg is over the limit of 25 MB."),
    ):
        os.truncate(path, size)
        submit_pair(browser, path, "A cup")
        assert browser.wait_for_texts("#status.error") == [expected]


def test_concurrent_requests_get_their_own_results(detector, port, photos, tmp_path):
    uploads = []
    for name, photo in photos.items():
        photo.save(path := tmp_path / f"{name}.jpg")
        uploads.append({"image": base64.b64encode(path.read_bytes()).decode(), "text": name})
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda fields: post_json(port, "/verdict", fields), uploads))
    for name, (status, body) in zip(photos, replies, strict=True):
        expected = detector.predict(tmp_path / f"{name}.jpg", name).render_html()
        assert (status, json.loads(body)) == (200, {"html": expected})


def test_malformed_requests_are_rejected(port):
    assert post_json(port, "/verdict", {"text": "no image"})[0] == 400
    assert post_json(port, "/verdict", {}, **{"Content-Type": "text/plain"})[0] == 415
    assert post_json(port, "/verdict", {}, **{"Content-Length": "99000000"})[0] == 413
    assert post_json(port, "/verdict", {}, Host="other.test") == (400, "Invalid host header")
    status, message = post_json(port, "/attention", {"image": "", "text": "a" * 30_000})
    assert status == 400 and "30,000 characters" in message


def test_a_port_in_use_is_an_input_error(detector, port):
    with pytest.raises(sgs.InputError, match="another --port"):
        run_serve(detector, port)
