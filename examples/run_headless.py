"""Upload a video to a running ComfyUI, run a template on it, and fetch the result.

python examples/run_headless.py workflows/api/upscale_video.json in.mp4 out.mp4
"""

import argparse
import json
import time
from pathlib import Path

import requests

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workflow", type=Path, help="one of workflows/api/")
parser.add_argument("video", type=Path)
parser.add_argument("result", type=Path)
parser.add_argument("--server", default="http://127.0.0.1:8188")
arguments = parser.parse_args()
if arguments.result.exists():
    parser.error(f"'{arguments.result}' exists already")


def call(method: str, path: str, **content: object) -> requests.Response:
    reply = requests.request(method, f"{arguments.server}/api{path}", timeout=600, **content)
    if not reply.ok:
        raise SystemExit(reply.text)
    return reply


with arguments.video.open("rb") as video:
    uploaded = call("POST", "/upload/image", files={"image": video}).json()["name"]
graph = json.loads(arguments.workflow.read_bytes())
ids = {node["class_type"]: number for number, node in graph.items()}
graph[ids["DAMVSRLoadVideo"]]["inputs"]["file"] = uploaded
job = call("POST", "/prompt", json={"prompt": graph}).json()["prompt_id"]

while not (history := call("GET", f"/history/{job}").json().get(job)):
    time.sleep(1)
if history["status"]["status_str"] != "success":
    raise SystemExit(history["status"]["messages"][-1][1].get("exception_message", "Cancelled."))

(saved,) = history["outputs"][ids["DAMVSRSaveVideo"]]["images"]
with arguments.result.open("wb") as result:
    result.writelines(call("GET", "/view", params=saved, stream=True).iter_content(1 << 20))
