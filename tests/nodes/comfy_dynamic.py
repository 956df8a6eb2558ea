"""A custom node pack that gives ComfyUI's loaders the dynamic patcher, NVIDIA's default, on a CPU.

Its native host buffers are real. Only the virtual address range in GPU memory is left out.
"""

import os
from importlib import reload

import comfy_aimdo.control
import comfy_aimdo.host_buffer
import torch
from comfy import model_management, model_patcher

assert comfy_aimdo.control.init()
reload(comfy_aimdo.host_buffer)  # it binds the library when it is imported


class CpuDynamicPatcher(model_patcher.ModelPatcherDynamic):
    def __new__(cls, *_arguments, **_options):
        return object.__new__(cls)  # the base class returns a plain patcher for a CPU

    def __init__(self, model, load_device, offload_device, **options):
        # With an index, it passes the assertions that the device is not `torch.device("cpu")`.
        super().__init__(model, torch.device("cpu", 0), offload_device, **options)

    def _vbar_get(self, create=False):
        return None


class DescribePatchers:
    """Outputs the class of an upscale model's patcher, and those of all loaded models."""

    FUNCTION, CATEGORY, RETURN_TYPES, OUTPUT_NODE = "describe", "probes", (), True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"upscale_model": ("UPSCALE_MODEL", {}), "after": ("*", {})}}

    def describe(self, upscale_model, after):
        loaded = [type(patcher).__name__ for patcher in model_management.loaded_models()]
        return {"ui": {"patcher": [type(upscale_model.patcher).__name__], "loaded": loaded}}


if os.environ["TEST_PATCHER"] == CpuDynamicPatcher.__name__:
    model_patcher.CoreModelPatcher = CpuDynamicPatcher
NODE_CLASS_MAPPINGS = {"DescribePatchers": DescribePatchers}
