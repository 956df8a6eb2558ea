from argparse import Namespace

from ...damvsr_core.keyframes.plan import plan_keyframes
from ...damvsr_core.keyframes.references import make_references
from ...jobs.propagate import propagate
from ...video_core.video import Video
from .. import references
from ..distributed import DistributedHost
from ..files import convert


def run(arguments: Namespace) -> None:
    pictures, upscaler = references.pictures(arguments), references.upscaler(arguments)
    size = {"height": arguments.height, "width": arguments.width}
    keeps_size = not upscaler and {arguments.scale, *size.values()} == {None}
    scale = 1 if keeps_size else arguments.scale

    def job(video: Video) -> Video:
        plan = plan_keyframes(video, scale, **size, anchors=pictures, spacing=arguments.spacing)
        mask = references.mask(arguments, host)
        return propagate(
            make_references(plan, pictures, upscaler, host), arguments.base, mask, host
        )

    with DistributedHost(arguments.device) as host:
        convert(arguments, job, host)
