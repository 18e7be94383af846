"""The HTTP server behind the page of `sgs serve`."""

import asyncio
import io
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import uvicorn
from PIL import Image
from pydantic import Base64Bytes, BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from sgs.base.errors import InputError
from sgs.commands.page_examples import select_examples
from sgs.data.images import decode_record_image
from sgs.data.in_memory import build_records
from sgs.detector import Detector
from sgs.report.overlay import draw_attention_overlay, encode_jpeg_url, shrink_image
from sgs.report.templating import get_environment, load_script
from sgs.report.verdict import DISPLAY_SIZE

HOST = "127.0.0.1"
MAX_UPLOAD_BYTES = 25_000_000
MAX_BODY_BYTES = MAX_UPLOAD_BYTES * 4 // 3 + 1_000_000  # In base64, plus the caption.
TIMEOUT_SECONDS = 60  # The page aborts a request after this time.
SCENE_ONLY_NOTE = (
    "Only the scene is checked. To check for edited faces and words too, start the server with "
    "`--checkpoint`."
)

type Reply = dict[str, str]


class Upload(BaseModel):
    image: Base64Bytes
    name: str = ""  # The file's name, for error messages.
    text: str = ""

    def open_image(self) -> io.BytesIO:
        file = io.BytesIO(self.image)
        file.name = self.name
        return file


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
    """Create the server and load the models, so that the first request does not wait for them."""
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
                reply = await _wait_for_reply(worker.submit(handler, detector, upload), request)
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


async def _wait_for_reply(job: Future[Reply], request: Request) -> Reply:
    """Return the result of `job`. If the client disconnects first, cancel it and raise."""
    reply = asyncio.wrap_future(job)
    disconnect = asyncio.ensure_future(request.receive())  # The only message after the body.
    futures: list[asyncio.Future[Any]] = [reply, disconnect]
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    disconnect.cancel()
    if reply.cancel():
        raise ClientDisconnect
    return reply.result()


def _prepare_page(detector: Detector) -> str:
    """Return the page's HTML. Selecting its examples loads the models."""
    template = get_environment().get_template("page.html")
    return template.render(
        examples=select_examples(detector),
        has_attention=detector.compute_attention(Image.new("RGB", (64, 64)), "") is not None,
        notes=detector.list_notes() if detector.config.hammer else [SCENE_ONLY_NOTE],
        max_bytes=MAX_UPLOAD_BYTES,
        timeout_seconds=TIMEOUT_SECONDS,
        **load_script("page.js"),
    )


def _render_verdict(detector: Detector, upload: Upload) -> Reply:
    return {"html": detector.predict(upload.open_image(), upload.text).render_html()}


def _render_attention(detector: Detector, upload: Upload) -> Reply:
    """Render the attention map. It needs a second pass, so it is separate from the verdict."""
    (record,) = build_records(upload.open_image(), upload.text, detector.config.dataset)
    image = decode_record_image(replace(record, perturbation=detector.config.perturb)).image
    if (attention := detector.compute_attention(image, record.text)) is None:
        raise InputError("No enabled model has an attention map.")
    overlay = draw_attention_overlay(shrink_image(image, DISPLAY_SIZE), attention)
    return {"url": encode_jpeg_url(overlay)}
