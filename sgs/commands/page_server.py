"""The HTTP server behind the page of `sgs serve`."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson
import uvicorn
from pydantic import Base64Bytes, BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from sgs.base.errors import InputError
from sgs.data.demo import write_demo
from sgs.data.images import decode_record_image
from sgs.data.in_memory import build_records
from sgs.detector import Detector
from sgs.report.explanation import format_class
from sgs.report.overlay import (
    draw_attention_overlay,
    encode_data_url,
    encode_jpeg_url,
    shrink_image,
)
from sgs.report.templating import get_environment, load_script
from sgs.report.verdict import DISPLAY_SIZE

HOST = "127.0.0.1"
MAX_UPLOAD_BYTES = 25_000_000
MAX_BODY_BYTES = MAX_UPLOAD_BYTES * 4 // 3 + 1_000_000  # In base64, plus the caption.
SIZE_MESSAGE = f"The file is over the limit of {MAX_UPLOAD_BYTES // 1_000_000} MB."

type Reply = dict[str, str | None]


class Upload(BaseModel):
    image: Base64Bytes
    text: str = ""


class Example(NamedTuple):
    label: str
    text: str
    content: bytes

    @property
    def image_url(self) -> str:
        return encode_data_url("image/jpeg", self.content)


def run_serve(detector: Detector, port: int) -> None:
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Try another --port.") from error
    with listener:
        print("Loading the models.", flush=True)
        server = create_server(detector)
        print(f"Open http://{HOST}:{listener.getsockname()[1]}/ (Ctrl+C stops it)", flush=True)
        server.run([listener])


def create_server(detector: Detector) -> uvicorn.Server:
    """Load the models before returning, so that the first request is as fast as later ones."""
    # One worker bounds the memory of decoded images; the models already use every core.
    worker = ThreadPoolExecutor(1)
    page = worker.submit(_prepare_page, detector).result()

    def create_endpoint(
        handler: Callable[[Detector, Upload], Reply],
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            # A browser lets another site send JSON only after a CORS preflight, which fails here.
            if request.headers.get("content-type", "").partition(";")[0] != "application/json":
                return PlainTextResponse("Expected Content-Type: application/json.", 415)
            try:
                upload = Upload.model_validate_json(await request.body())
                reply = await asyncio.wrap_future(worker.submit(handler, detector, upload))
            except (ValidationError, ClientDisconnect):
                return PlainTextResponse("Expected JSON with `image` in base64, and `text`.", 400)
            except InputError as error:
                return PlainTextResponse(str(error), 400)
            return JSONResponse(reply)

        return handle_request

    application = Starlette(
        routes=[
            Route("/", lambda request: HTMLResponse(page)),
            Route("/verdict", create_endpoint(_render_verdict), methods=["POST"]),
            Route("/attention", create_endpoint(_render_attention), methods=["POST"]),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])],
        max_body_size=MAX_BODY_BYTES,
    )
    return uvicorn.Server(uvicorn.Config(application, log_level="warning", lifespan="off"))


def _prepare_page(detector: Detector) -> str:
    """Score one example, which loads the models, and return the page's HTML."""
    examples = _load_examples()
    (record,) = build_records(examples[0].content, examples[0].text, detector.config.dataset)
    detector.evaluate_records([record])
    notes = detector.list_notes()
    detector.compute_attention(decode_record_image(record).image, record.text)
    return (
        get_environment()
        .get_template("page.html")
        .render(
            examples=examples,
            notes=notes,
            max_bytes=MAX_UPLOAD_BYTES,
            size_message=SIZE_MESSAGE,
            **load_script("page.js"),
        )
    )


def _load_examples() -> list[Example]:
    """Return the demo sample's first row of each class."""
    examples: dict[str, Example] = {}
    with TemporaryDirectory() as directory:
        for row in orjson.loads(write_demo(Path(directory)).read_bytes()):
            label, content = (
                format_class(row["fake_cls"]),
                Path(directory, row["image"]).read_bytes(),
            )
            examples.setdefault(label, Example(label, row["text"], content))
    return list(examples.values())


def _render_verdict(detector: Detector, upload: Upload) -> Reply:
    return {"html": detector.predict(upload.image, upload.text).render_html()}


def _render_attention(detector: Detector, upload: Upload) -> Reply:
    """The map takes a second pass of the detector, so the verdict does not wait for it."""
    (record,) = build_records(upload.image, upload.text, detector.config.dataset)
    image = decode_record_image(record).image
    if (attention := detector.compute_attention(image, record.text)) is None:
        return {"url": None, "description": "No enabled model has an attention map."}
    return {
        "url": encode_jpeg_url(
            draw_attention_overlay(shrink_image(image, DISPLAY_SIZE), attention)
        ),
        "description": "The detector's attention (Grad-CAM): brighter regions raise its score.",
    }
