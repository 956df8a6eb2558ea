"""What the page asks of the server outside a run."""

import asyncio
import threading
from pathlib import Path

from aiohttp import web
from server import PromptServer

from ...video_core.conversions import frame_rate
from ...video_core.ops.resize import output_size, resized
from ...video_core.read.read import read_video
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.files import state_of
from ...video_core.runtime.fingerprint import fingerprint
from ...video_core.runtime.host import Host
from ...video_core.write.preview import write_preview
from .model_files import missing_by_node, total_size
from .paths import for_view, input_path, temporary

PREVIEW_SECONDS, PREVIEW_SIDE, PREVIEW_CRF = 5, 1280, 23
_one_at_a_time = threading.Lock()


def add_routes() -> None:
    if server := getattr(PromptServer, "instance", None):
        server.routes.post("/damvsr/missing")(_missing)
        server.routes.post("/damvsr/preview")(_preview)


async def _missing(request: web.Request) -> web.Response:
    """Takes a prompt, and lists the models that it lacks."""
    try:
        lacking = missing_by_node(await request.json())
    except (ValueError, TypeError, KeyError, AttributeError):
        return web.json_response({"error": "Send a workflow in its API form."}, status=400)
    releases = dict.fromkeys(release for each in lacking.values() for release in each)
    fields = "name", "title", "size", "licence", "address"
    models = [{key: getattr(release, key) for key in fields} for release in releases]
    return web.json_response({"nodes": [*lacking], "models": models, "total": total_size(releases)})


async def _preview(request: web.Request) -> web.Response:
    """A short copy of a file or a folder of frames that a browser cannot play."""
    query = request.query
    try:
        asked = (
            input_path(query.get("file", "")),
            float(query.get("start", 0)),
            query.get("fps", "25"),
        )
        copy = await asyncio.to_thread(_copy, *asked)
    except (DamvsrError, ValueError) as error:
        return web.json_response({"error": str(error)}, status=400)
    return web.json_response(for_view(copy) | {"seconds": PREVIEW_SECONDS})


def _copy(source: Path, start: float, fps: str) -> Path:
    with _one_at_a_time:
        path = temporary(f"{fingerprint(str(source), start, fps, *state_of(source))[:32]}.mp4")
        if not path.exists():
            host, rate = Host("cpu"), frame_rate(fps)
            video = read_video(
                source, start=start, duration=PREVIEW_SECONDS, folder_rate=rate, host=host
            )
            size = output_size(video, 1)
            share = min(PREVIEW_SIDE / max(size), 1)
            small = resized(video, *(max(round(side * share), 1) for side in size))
            write_preview(small, path, PREVIEW_CRF, host)
        return path
