from argparse import Namespace

from ...jobs.upscale import open_model, upscale
from ...video_core.video import Video
from ..distributed import DistributedHost
from ..files import convert
from ..weights import models_folder


def run(arguments: Namespace) -> None:
    model = open_model(arguments.model or "default", models_folder(arguments))

    def job(video: Video) -> Video:
        return upscale(
            video,
            arguments.scale,
            height=arguments.height,
            width=arguments.width,
            model=model,
            strength=1 if arguments.strength is None else arguments.strength,
            steadiness=arguments.steadiness,
            precision=arguments.precision,
            memory=arguments.memory,
            host=host,
        )

    with DistributedHost(arguments.device) as host:
        convert(arguments, job, host, may_downscale=False)
