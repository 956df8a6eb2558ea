"""Real-ESRGAN (Wang et al., 2021), which spandrel reads."""

from pathlib import Path

from .single_image import ImageUpscaler, load_upscaler


def load(weights: Path, **_sampling: object) -> ImageUpscaler:
    """It draws no noise, and runs in float32."""
    return load_upscaler(weights)
