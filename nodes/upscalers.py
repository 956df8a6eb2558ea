"""DAM-VSR Upscaler Loader."""

from comfy_api.latest import io

from ..damvsr_core import presets
from ..damvsr_core.catalogue import UPSCALER_RELEASES, UPSCALERS
from ..damvsr_core.upscalers.named import load_named
from ..video_core.runtime.errors import check_choice
from . import inputs, wires
from .bridge.host import HOST
from .bridge.model_files import RELEASED, chosen, download_input
from .bridge.report import reported


class UpscalerLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRUpscalerLoader",
            display_name="DAM-VSR Upscaler Loader",
            description="Loads an image upscaler for ISR Reference. InvSR and ResShift are for "
            "non-commercial use only.",
            search_aliases=["invsr", "resshift", "real-esrgan", "diffusion image upscaler"],
            inputs=[
                io.Combo.Input(
                    "upscaler",
                    list(UPSCALERS),
                    tooltip="invsr suits real footage, and resshift the synthetic preset.",
                ),
                inputs.seed("Another seed generates other detail; realesrgan has none."),
                download_input(*UPSCALER_RELEASES),
                inputs.precision(),
            ],
            outputs=[wires.Upscaler.Output(display_name="upscale_model")],
        )

    @classmethod
    @reported
    def execute(
        cls, upscaler: str, seed: int, download: bool, precision: presets.Precision = "auto"
    ) -> io.NodeOutput:
        # A linked input skips ComfyUI's own check.
        check_choice("The upscaler", upscaler, UPSCALERS)
        paths = chosen({release: (RELEASED, {}) for release in UPSCALERS[upscaler]}, download)
        with HOST.interruptible():
            return io.NodeOutput(load_named(upscaler, paths, seed, precision))
