"""Propagating over an EAVSR base. It is apart because diffusers is slow to import."""

import math

from ..damvsr_core.keyframes.references import References, report_bare_shots
from ..damvsr_core.propagation.propagate import propagate_over
from ..video_core.ops.mask import confine
from ..video_core.runtime.choices import BASES, Base
from ..video_core.runtime.errors import DamvsrError, check_choice, check_type
from ..video_core.runtime.host import Host
from ..video_core.video import Video
from .upscale import faithfully


def propagate(
    references: References,
    base: Base = "eavsr",
    mask: Video | None = None,
    host: Host | None = None,
) -> Video:
    """Carry the references along the motion without diffusion, over an upscaled source."""
    check_type("References", references, References, "make_references")
    plan, host = references.keyframes, host or Host()
    check_choice("The base", base, BASES)
    if not references.given and not references.enhancer:
        raise DamvsrError("There is nothing to propagate: give an upscaler or an edited frame.")
    report_bare_shots(references, host)
    uses_eavsr = base == "eavsr" and math.prod(plan.size) > plan.video.width * plan.video.height
    upscaled = faithfully(plan.video, plan.size, host) if uses_eavsr else None
    return confine(propagate_over(references, upscaled, host=host), plan.video, mask)
