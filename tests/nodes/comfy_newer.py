"""Run by ComfyUI's Python: our sockets against the video methods that ComfyUI gained after the
version that the tests run. Arguments: ComfyUI, the pack, a folder that holds in.mp4."""

import io
import sys
from dataclasses import replace
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import av
import torch

host, pack, folder = map(Path, sys.argv[1:])
sys.path[:0] = str(host), str(folder)
(folder / "damvsr").symlink_to(pack)

from comfy.cli_args import args  # noqa: E402

args.cpu, args.base_directory = True, str(folder)
import_module("utils.install_util")  # before ComfyUI's other package of that name can be found

from app.assets.services.file_utils import list_files_recursively  # noqa: E402
from comfy_api.latest import Input, InputImpl, Types  # noqa: E402

from damvsr import Video, read_video, write_video  # noqa: E402
from damvsr.nodes.bridge.deferred import VideoSocket  # noqa: E402
from damvsr.nodes.bridge.host import ComfyHost  # noqa: E402
from damvsr.nodes.bridge.sockets import from_socket  # noqa: E402

images = torch.rand(2, 32, 48, 3)
parts = Types.VideoComponents(images, Fraction(25))


class Graded(InputImpl.VideoFromComponents):
    def get_color_space(self):
        return "HDR PQ"


class Edited(InputImpl.VideoFromFile):
    def has_pending_frame_edits(self):
        return True

    def get_components(self):
        return parts


assert VideoSocket(from_socket(Graded(parts))).get_color_space() == "HDR PQ"
socket = VideoSocket(from_socket(Edited(str(folder / "in.mp4"))))
assert torch.equal(socket.video.to_batch(), images) and socket.get_color_space() == "sRGB"
assert torch.equal(socket.as_cropped(5, 8, 21, 99).video.to_batch(), images[:, 8:, 4:24])
assert socket.as_cropped() is socket.as_cropped(0, 0, 48, 32) is socket
socket.save_to(folder / "out.mp4", bit_depth=10, color_space="HDR", preset="fast")
assert VideoSocket(read_video(folder / "out.mp4")).get_color_space() == "HDR"
socket.save_to(folder / "preview.mp4", bit_depth=10, preset="ultrafast")
assert read_video(folder / "preview.mp4").colour.depth == 8


def decode_chunked(self, chunk_frames=16, dtype=torch.float32):
    """As the newer hosts' base class does it."""
    whole = self._VideoFromComponents__components  # this host's getter leaves out the alpha
    for start in range(0, len(whole.images), chunk_frames):
        rgb, alpha = (x[start : start + chunk_frames] for x in (whole.images, whole.alpha))
        yield SimpleNamespace(images=rgb, start_frame=start, alpha=alpha)


Input.Video.decode_chunked = decode_chunked
rgba = torch.rand(2, 1, 32, 48, 4).expand(-1, 5, -1, -1, -1).flatten(0, 1)
ours = VideoSocket(Video.from_batch(rgba))
chunks = list(ours.decode_chunked(4))
assert [chunk.start_frame for chunk in chunks] == [0, 4, 8] and ours.get_audio() is None
assert torch.equal(torch.cat([chunk.alpha for chunk in chunks]), rgba[..., 3:])


class Joined(Input.Video):
    get_components = save_to = as_trimmed = None  # it is too long for memory
    decode_chunked, get_frame_rate = ours.decode_chunked, ours.get_frame_rate

    def get_audio(self):
        return {"waveform": torch.full((1, 1, 8000), 0.5), "sample_rate": 8000}


joined = from_socket(Joined())
assert joined.cuts == (5,) and torch.equal(joined.between(3, 10).to_batch(), rgba[3:])
assert torch.equal(VideoSocket(joined).get_audio()["waveform"], torch.full((1, 1, 3200), 0.5))
assert joined.fingerprint() == from_socket(Joined()).fingerprint()


# Concatenate Video saves each input as MKV with the codec auto, and copies the streams into MP4.
buffer = io.BytesIO()
VideoSocket(joined).save_to(buffer, format="mkv", codec="auto")
VideoSocket(joined).save_to(folder / "part.mkv", codec="auto")
for part in (io.BytesIO(buffer.getvalue()), str(folder / "part.mkv")):
    with av.open(part) as container:
        assert len(container.streams.audio) == 1
        assert container.streams.video[0].codec_context.name == "h264"
        assert len(list(container.decode(video=0))) == 10


class AssetScanningHost(ComfyHost):
    """Lists the output directory as ComfyUI's asset catalogue does, while a job runs."""

    def reach(self, done):
        assert list_files_recursively(str(folder / "output")) == []
        self.segments = list(folder.glob("output/damvsr-unfinished/*/*.segment"))


scanning_host = AssetScanningHost()
long_video = replace(Video.from_batch(torch.rand(200, 16, 16, 3)), segment_length=5)
write_video(long_video, folder / "output" / "long.mkv", host=scanning_host)
assert scanning_host.segments
assert list_files_recursively(str(folder / "output")) == [str(folder / "output" / "long.mkv")]
