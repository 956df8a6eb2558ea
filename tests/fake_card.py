"""A graphics card that is not there: fake CUDA tensors, and a count of what is asked of them."""

import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import av
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from damvsr import Host, Video
from damvsr.video_core.media.colour import Colour
from damvsr.video_core.media.pixels import FromTensor, ToTensor
from damvsr.video_core.timeline import Timeline
from damvsr.video_core.video import OnAnyDevice

MODE = FakeTensorMode(allow_non_fake_inputs=True)
"""One for all, since the product keeps constants from job to job."""
CUDA = torch.device("cuda", 0)


class FakeCard(Host):
    def __init__(self, gigabytes=24):
        self.device, self.gigabytes, self.planned = CUDA, gigabytes, 0

    def total_memory(self):
        return int(self.gigabytes * 1e9)

    def load(self, model, working_memory):
        self.planned = max(self.planned, working_memory)
        for module in model.modules():
            for name, weight in module.named_parameters(recurse=False):
                setattr(module, name, torch.nn.Parameter(weight.to(CUDA, non_blocking=True), False))
            for name, value in module.named_buffers(recurse=False):
                setattr(module, name, value.to(CUDA, non_blocking=True))


class Trace(TorchDispatchMode):
    """Each operation that writes to the card is a launch, which reads its inputs once.

    Reading a value on the CPU, or anything whose shape depends on values, raises.
    """

    def __init__(self):
        super().__init__()
        self.launches, self.traffic, self.blocking = Counter(), Counter(), Counter()
        self.live, self.held, self.peak = set(), 0, 0

    def __torch_dispatch__(self, call, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = call(*args, **kwargs)
        if call is torch.ops.aten.convolution.default and args[0].stride(1) == 1:
            count, channels, *sides = result.shape  # cuDNN keeps channels last, and fakes do not
            result = result.new_empty(count, *sides, channels).movedim(-1, 1)
        given, made = (
            [x for x in tree_leaves(tree) if isinstance(x, Tensor)] for tree in (args, result)
        )
        if not made or not any(x.is_cuda for x in (*given, *made)):
            return result
        name, known = call.overloadpacket.__name__, {id(x.untyped_storage()) for x in given}
        new = [x.untyped_storage() for x in made if id(x.untyped_storage()) not in known]
        if made[0].is_cuda:
            for storage in new:
                self._hold(storage)
        is_copy = len({x.device for x in (*given, *made) if x.ndim}) > 1
        if is_copy and not kwargs.get("non_blocking"):
            self.blocking[name] += 1
        if (new or name.endswith("_") or "out" in kwargs) and "empty" not in name:
            self.launches[name] += 1
            overwrites = name in ("copy_", "fill_", "zero_") or name.endswith("_like")
            read = given[1:] if overwrites else given
            self.traffic[name] += sum(map(_bytes, (*read, *made)))
        return result

    def _hold(self, storage):
        key, size = id(storage), storage.nbytes()
        if key not in self.live:
            self.live.add(key)
            self.held += size
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, key, size)

    def _release(self, key, size):
        self.live.remove(key)
        self.held -= size


def _bytes(x):
    return min(x.numel() * x.element_size(), x.untyped_storage().nbytes())


@contextmanager
def tracing():
    with patch("torch.cuda.current_stream"), MODE, Trace() as trace:
        yield trace


def decoded(frames, width, height):
    """As read_video gives it, but without the reader's thread, which a trace would not follow."""
    stored = av.VideoFrame(width, height, "yuv420p")

    def read(start, device):
        convert = ToTensor(False, device)
        return (convert(stored, (width, height)) for _ in range(start, frames))

    return replace(
        Video.from_batch(torch.zeros(1, 1, 1, 3)),
        width=width,
        height=height,
        timeline=Timeline.constant(frames, 25),
        read=OnAnyDevice(read),
    )


def trace_to_the_encoder(video):
    convert = FromTensor("yuv420p", Colour().as_played(video.width, video.height))
    with tracing() as trace:
        for frame in video.frames(0, CUDA):
            convert(frame)
    return trace
