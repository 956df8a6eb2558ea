"""DAM-VSR Model Loader, DAM-VSR ControlNet Loader and Download Models.

Here and in the sampler's nodes, what needs diffusers is imported when a node runs: that import
takes seconds, which ComfyUI's start should not pay.
"""

from comfy_api.latest import io

from ..damvsr_core import presets
from ..damvsr_core.catalogue import BACKWARD, CONTROLNETS, DECODER_LORA, SVD, releases_named
from ..video_core.runtime.errors import check_choice
from . import inputs, wires
from .bridge.host import HOST
from .bridge.model_files import NONE, RELEASED, chosen, download_input, fetch, files, svd_models
from .bridge.report import reported


class ModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRModelLoader",
            display_name="DAM-VSR Model Loader",
            description="Loads Stable Video Diffusion, with DAM-VSR's backward UNet and LoRA.",
            search_aliases=["svd", "stable video diffusion", "video restoration model"],
            inputs=[
                io.Combo.Input(
                    "svd",
                    [RELEASED, *svd_models()],
                    tooltip="The 14-frame model, not XT: a diffusers folder or svd.safetensors.",
                ),
                io.Combo.Input(
                    "backward",
                    [RELEASED, NONE, *files()],
                    tooltip="Needed to sample between two references; not by accelerated.",
                ),
                io.Combo.Input(
                    "decoder_lora",
                    [NONE, RELEASED, *files()],
                    tooltip="Needed by the synthetic preset.",
                ),
                download_input(SVD, BACKWARD, DECODER_LORA),
                inputs.precision(),
                io.Boolean.Input(
                    "any_base",
                    default=False,
                    optional=True,
                    advanced=True,
                    tooltip="Allow an SVD that the backward UNet was not trained from.",
                ),
            ],
            outputs=[wires.Model.Output(display_name="model")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        svd: str,
        backward: str,
        decoder_lora: str,
        download: bool,
        precision: presets.Precision = "auto",
        any_base: bool = False,
    ) -> io.NodeOutput:
        from ..damvsr_core.loading.models import load_svd

        choices = {
            SVD: (svd, svd_models()),
            BACKWARD: (backward, files()),
            DECODER_LORA: (decoder_lora, files()),
        }
        paths = chosen(choices, download)
        additions = paths.get(BACKWARD), paths.get(DECODER_LORA)
        with HOST.interruptible():
            return io.NodeOutput(load_svd(paths[SVD], *additions, precision, any_base))


class ControlNetLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRControlNetLoader",
            display_name="DAM-VSR ControlNet Loader",
            description="Loads a video ControlNet for Stable Video Diffusion.",
            search_aliases=["video controlnet", "svd controlnet", "depth controlnet"],
            inputs=[
                io.Combo.Input(
                    "controlnet",
                    [RELEASED, *files("controlnet")],
                    tooltip="released is the published one for the role.",
                ),
                io.Combo.Input(
                    "role",
                    list(presets.ROLES),
                    tooltip="What it was trained to follow: rgb restores, depth edits.",
                ),
                download_input(*CONTROLNETS.values()),
            ],
            outputs=[wires.ControlNet.Output(display_name="controlnet")],
        )

    @classmethod
    @reported
    def execute(cls, controlnet: str, role: presets.Role, download: bool) -> io.NodeOutput:
        from ..damvsr_core.loading.models import load_controlnet

        check_choice("The role", role, CONTROLNETS)
        (path,) = chosen({CONTROLNETS[role]: (controlnet, files("controlnet"))}, download).values()
        with HOST.interruptible():
            return io.NodeOutput(load_controlnet(path, role))


class Download(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRDownload",
            display_name="Download Models (damvsr)",
            description="Accepts the licences of those models and downloads what is missing.",
            search_aliases=["get models"],
            inputs=[io.String.Input("names", tooltip="As damvsr download takes them.")],
            is_output_node=True,
            is_dev_only=True,  # the page queues it for Get models, as may any other client
        )

    @classmethod
    @reported
    def execute(cls, names: str) -> io.NodeOutput:
        for release in releases_named(names.split()):
            fetch(release)
        return io.NodeOutput()

    @classmethod
    def fingerprint_inputs(cls, names: str) -> float:
        return float("nan")  # the files may have been deleted since
