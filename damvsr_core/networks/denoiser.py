"""One stock SVD UNet that serves both directions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from .attention import Motion, MotionAttention
from .controlnet import skip_count

TIME_IDS = (6, 127, 0.02)
"""Frame rate less one, amount of motion and reference noise: DAM-VSR never varies them."""


class Denoiser(nn.Module):
    def __init__(self, unet: Any, backward: Mapping[str, Tensor] | None = None) -> None:
        """`backward` holds the tensors in which the backward UNet differs."""
        super().__init__()
        self.unet = unet
        self.backward_keys = list(backward or {})
        self.backward = nn.ParameterList(
            nn.Parameter(value, requires_grad=False) for value in (backward or {}).values()
        )
        self.temporal_attentions = []
        for name, module in unet.named_modules():
            if "temporal_transformer_blocks" in name and name.endswith(".attn1"):
                module.set_processor(MotionAttention())
                self.temporal_attentions.append(module.processor)

    def forward(
        self,
        sample: Tensor,
        time: Tensor,
        context: Tensor,
        time_ids: Tensor,
        residuals: Sequence[Tensor] = (),
        motion: Motion = "own",
    ) -> Tensor:
        """The v-prediction for (N, T, 8, h, w). `reverse` runs the backward UNet."""
        for attention in self.temporal_attentions:
            attention.motion = motion
        swapped = zip(self.backward_keys, self.backward, strict=True) if motion == "reverse" else ()
        with self._controlled(residuals):
            inputs = sample, time, context, time_ids
            return functional_call(self.unet, dict(swapped), inputs, tie_weights=False).sample

    def forget_motion(self) -> None:
        for attention in self.temporal_attentions:
            attention.remembered = None

    @contextmanager
    def _controlled(self, residuals: Sequence[Tensor]) -> Iterator[None]:
        """The ControlNets were trained in a UNet that adds their residuals again after every down
        block, so a skip receives its own once for each block from its own on."""
        blocks = self.unet.down_blocks
        times = [len(blocks)]
        for index, block in enumerate(blocks):
            times += [len(blocks) - index] * skip_count(block)

        def add_to_skips(stop: int, _: nn.Module, arguments: Any, named: dict[str, Any]) -> Any:
            skips = named["res_hidden_states_tuple"]
            skips = tuple(
                skip.add(residuals[index], alpha=times[index])
                for index, skip in enumerate(skips, stop - len(skips))
            )
            return arguments, {**named, "res_hidden_states_tuple": skips}

        with ExitStack() as hooks:
            if residuals:
                middle, stop = self.unet.mid_block, len(times)
                hooks.enter_context(middle.register_forward_hook(lambda *x: x[2] + residuals[-1]))
                for block in self.unet.up_blocks:
                    hook = partial(add_to_skips, stop)
                    hooks.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
                    stop -= len(block.resnets)
            yield
