"""The page of `sgs serve`, with a tiny HAMMER."""

import base64
import json
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

import sgs
from sgs.commands.page_server import HOST, MAX_UPLOAD_BYTES, create_server, run_serve


@pytest.fixture(scope="module")
def detector(tiny):
    return sgs.Detector.load(config="hammer", **tiny)


@pytest.fixture(scope="module")
def port(detector):
    with socket.create_server((HOST, 0)) as listener:
        server = create_server(detector)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


def post_json(port, path, fields, **headers):
    connection = HTTPConnection(HOST, port, timeout=60)
    headers = {"Content-Type": "application/json", **headers}
    connection.request("POST", path, json.dumps(fields), headers)
    with connection.getresponse() as response:
        reply = response.status, response.read().decode()
    connection.close()
    return reply


def test_an_upload_gets_its_explanation_and_attention_map(
    browser, detector, port, photos, tmp_path, monkeypatch
):
    photos["astronaut"].save(path := tmp_path / "a.png")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # No file can be spooled.
    browser.open_page(url := f"http://{HOST}:{port}/", width=390)
    browser.type_text("#caption", caption := "A <b>woman</b> & a flag")
    browser.choose_file("#photo", path)
    assert "Grad-CAM" in browser.wait_for_texts("#attention")[0]
    expected = detector.predict(path, caption)
    assert browser.get_texts(".caption") == [caption] and browser.get_texts("#result b") == []
    assert browser.get_texts("[data-key=hammer_score] .value") == [f"{expected.hammer_score:.3f}"]
    assert browser.map_elements("#result img, #attention img", "e.naturalWidth") == [512, 512]
    assert browser("document.documentElement.scrollWidth") <= 390
    assert browser.get_requested_urls() == [url, f"{url}verdict", f"{url}attention"]


def test_examples_drops_and_bad_files(browser, port, tmp_path):
    browser.open_page(f"http://{HOST}:{port}/")
    browser.click_element("[type=submit]")
    assert browser.wait_for_texts("#status.error") == ["Choose a photo first."]
    browser.click_element("#examples button:nth-child(2)")
    assert "surfboard" in browser.wait_for_texts("#result .caption")[0]
    browser("""const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["not an image"], "a.jpg"));
        document.dispatchEvent(new DragEvent("drop", {dataTransfer}))""")
    assert "not an image in a known format" in browser.wait_for_texts("#status.error")[0]
    assert browser.get_texts("#result .caption, #attention") == []
    with (path := tmp_path / "large.jpg").open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    browser.choose_file("#photo", path)
    assert browser.get_texts("#status.error") == ["The file is over the limit of 25 MB."]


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
