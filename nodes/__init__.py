"""The ComfyUI nodes: sockets in, one library call, sockets out."""

from comfy_api.latest import ComfyExtension, io

from . import compare, control, eavsr, files, keyframes, loaders, sampler, upscalers
from .bridge.paths import offer_examples
from .bridge.routes import add_routes
from .chunks.keyframes import KeyframeEnd, KeyframeStart
from .chunks.video import ChunkEnd, ChunkStart


class Extension(ComfyExtension):
    async def on_load(self) -> None:
        offer_examples()
        add_routes()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            files.LoadVideo,
            files.SaveVideo,
            eavsr.ModelLoader,
            eavsr.Upscale,
            ChunkStart,
            ChunkEnd,
            loaders.ModelLoader,
            loaders.ControlNetLoader,
            loaders.Download,
            upscalers.UpscalerLoader,
            keyframes.Plan,
            keyframes.Images,
            KeyframeStart,
            KeyframeEnd,
            keyframes.Reference,
            control.ApplyControlNet,
            control.TileSampler,
            sampler.Sampler,
            sampler.Concatenator,
            keyframes.Propagate,
            compare.Compare,
        ]
