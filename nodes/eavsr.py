"""EAVSR Model Loader and EAVSR Upscale."""

from typing import Any

import folder_paths
from comfy_api.latest import Input, io
from torch import Tensor

from ..damvsr_core.catalogue import UPSCALE_MODELS
from ..eavsr_core.checkpoint import load_model
from ..eavsr_core.networks.steadied import SteadiedModel
from ..jobs.upscale import upscale
from ..video_core.models.video_model import VideoModel
from ..video_core.runtime import choices
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.weights import CHECKPOINT_SUFFIXES
from . import inputs, wires
from .bridge.host import HOST
from .bridge.model_files import EAVSR_FOLDER, RELEASED, chosen, download_input
from .bridge.report import reported
from .bridge.sockets import from_any_socket, to_image_socket, to_socket


def _model_names() -> list[str]:
    names = folder_paths.get_filename_list(EAVSR_FOLDER)
    files = [name for name in names if name.lower().endswith(CHECKPOINT_SUFFIXES)]
    return [*files, *choices.BUNDLED_MODELS, *UPSCALE_MODELS]


def _share(name: str, default: float, tooltip: str) -> io.Input:
    return io.Float.Input(
        name, default=default, min=0, max=1, step=0.05, round=0.01, optional=True, tooltip=tooltip
    )


class ModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="EAVSRModelLoader",
            display_name="EAVSR Model Loader",
            description="Loads a video or image upscale model, in place of a bundled one.",
            search_aliases=["video upscale model", "eavsr checkpoint", "basicvsr", "realbasicvsr"],
            inputs=[
                io.Combo.Input(
                    "model_name",
                    _model_names(),
                    tooltip=f"A file in models/{EAVSR_FOLDER}, or a model known by name.",
                ),
                download_input(*UPSCALE_MODELS.values(), optional=True),
            ],
            outputs=[wires.EavsrModel.Output()],
        )

    @classmethod
    @reported
    def execute(cls, model_name: str, download: bool = False) -> io.NodeOutput:
        if model_name not in _model_names():  # a linked input skips ComfyUI's own check
            raise DamvsrError(f"There is no '{model_name}' in models/{EAVSR_FOLDER}.")
        if model_name in choices.BUNDLED_MODELS:
            return io.NodeOutput(model_name)
        if release := UPSCALE_MODELS.get(model_name):
            path = chosen({release: (RELEASED, {})}, download)[release]
        else:
            path = folder_paths.get_full_path_or_raise(EAVSR_FOLDER, model_name)
        return io.NodeOutput(load_model(path))


class Upscale(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        either = io.MatchType.Template("frames", [io.Video, io.Image])
        return inputs.Schema(
            node_id="EAVSRUpscale",
            display_name="EAVSR Upscale",
            description="Upscales and restores a video or an image batch, steadily.",
            search_aliases=["upscale video", "video super resolution", "vsr"],
            inputs=[
                io.MatchType.Input(
                    "video", either, tooltip="A video, or its frames as an image batch."
                ),
                wires.EavsrModel.Input(
                    "model", optional=True, tooltip="Leave it unwired for a bundled model."
                ),
                *inputs.size(),
                io.Combo.Input(
                    "precision",
                    list(choices.PRECISIONS),
                    default="auto",
                    optional=True,
                    advanced=True,
                    tooltip="auto is bf16 where the hardware has it.",
                ),
                inputs.memory(advanced=True),
                io.Combo.Input(
                    "bundled_model",
                    list(choices.BUNDLED_MODELS),
                    default="default",
                    optional=True,
                    tooltip="default cleans and sharpens worn video. faithful is for clean video, "
                    "and invents nothing. A wired model takes the place of either.",
                ),
                inputs.side("width", "height"),
                io.UpscaleModel.Input(
                    "upscale_model",
                    optional=True,
                    tooltip="Any image model, run on every frame and steadied along the motion.",
                ),
                _share("strength", 1, "0 is a plain resize, and 1 the model's whole result."),
                _share(
                    "steadiness",
                    choices.DEFAULT_STEADINESS,
                    "For image models: 0 is each frame alone, and more flickers less.",
                ),
            ],
            outputs=[io.MatchType.Output(either, display_name="video")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        video: Input.Video | Tensor,
        scale: float,
        model: VideoModel | choices.Bundled | None = None,
        height: int = 0,
        precision: choices.Precision = "auto",
        memory_gb: float = 0,
        bundled_model: choices.Bundled = "default",
        width: int = 0,
        upscale_model: Any = None,
        strength: float = 1,
        steadiness: float = choices.DEFAULT_STEADINESS,
    ) -> io.NodeOutput:
        if not isinstance(video, Input.Video | Tensor):
            raise DamvsrError("EAVSR Upscale takes a VIDEO or an IMAGE batch.")
        if model and upscale_model:
            raise DamvsrError("Wire either model or upscale_model, not both.")
        is_image_model = upscale_model or isinstance(model, SteadiedModel)
        result = upscale(
            from_any_socket(video),
            **inputs.sizing(scale, height, width),
            model=model or upscale_model or bundled_model,
            strength=strength,
            steadiness=steadiness if is_image_model else None,
            precision=precision,
            memory=memory_gb or None,
            host=HOST,
        )
        return io.NodeOutput(
            to_image_socket(result) if isinstance(video, Tensor) else to_socket(result)
        )
