"""The sockets that only this pack's nodes have."""

from comfy_api.latest import io

EavsrModel = io.Custom("EAVSR_MODEL")
Model = io.Custom("DAMVSR_MODEL")
ControlNet = io.Custom("DAMVSR_CONTROLNET")
Keyframes = io.Custom("DAMVSR_KEYFRAMES")
Upscaler = io.Custom("DAMVSR_UPSCALER")
References = io.Custom("DAMVSR_REFERENCES")
Control = io.Custom("DAMVSR_CONTROL")
Tiles = io.Custom("DAMVSR_TILES")
Clips = io.Custom("DAMVSR_CLIPS")
