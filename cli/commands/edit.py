from argparse import Namespace

from ...damvsr_core import catalogue
from ...damvsr_core.control.control import Control
from ...damvsr_core.control.estimated_depth import estimate_depth
from ...damvsr_core.loading.models import load_controlnet
from ...jobs.diffusion import edit
from ...video_core.runtime.errors import DamvsrError
from ...video_core.video import Video
from ...video_core.write.write import check_destination, write_video
from .. import diffusion, references, weights
from ..distributed import DistributedHost
from ..files import convert, other_inputs, read


def run(arguments: Namespace) -> None:
    preview = arguments.depth_preview
    if preview and preview.resolve() == arguments.output.resolve():
        raise DamvsrError("The depth preview needs another name than the result's.")
    follows_depth = arguments.depth_strength != 0
    wanted = {
        catalogue.SVD: True,
        catalogue.BACKWARD: len(arguments.keyframe) > 1 or arguments.backward,
        catalogue.DECODER_LORA: diffusion.preset(arguments).finish.decoder_lora,
        catalogue.CONTROLNET: arguments.rgb_strength,
        catalogue.DEPTH_CONTROLNET: follows_depth,
        catalogue.DEPTH_ESTIMATOR: follows_depth and not arguments.depth,
    }
    with DistributedHost(arguments.device) as host:
        sampling, pictures = diffusion.sampling(arguments, host), references.pictures(arguments)
        found = weights.paths(arguments, [release for release in wanted if wanted[release]])
        model = diffusion.model(arguments, found)

        def depth_control(video: Video) -> Control:
            if arguments.depth:
                depth = read(arguments.depth, arguments, host)
            else:
                depth = estimate_depth(video, found[catalogue.DEPTH_ESTIMATOR], host)
            controlnet = load_controlnet(found[catalogue.DEPTH_CONTROLNET], "depth")
            return Control(
                controlnet,
                depth,
                arguments.depth_strength,
                invert=arguments.invert_depth,
                distances=arguments.distances,
            )

        def job(video: Video) -> Video:
            controls = [depth_control(video)] if follows_depth else []
            if arguments.rgb_strength:
                controlnet = load_controlnet(found[catalogue.CONTROLNET])
                controls.append(Control(controlnet, video, arguments.rgb_strength))
            result = edit(
                video,
                pictures,
                model=model,
                controls=controls,
                mask=references.mask(arguments, host),
                scale=arguments.scale,
                height=arguments.height,
                width=arguments.width,
                **sampling,
            )
            if preview and preview.exists() and not arguments.overwrite:  # as when resuming
                host.notify(f"'{preview}' is left as it is; --overwrite replaces it.")
            elif preview and follows_depth:
                shown = controls[0].shown(video.cuts, host)
                inputs = *result.origins, *other_inputs(arguments)
                check_destination(preview, inputs, arguments.overwrite, len(shown))
                write_video(shown, preview, overwrite=arguments.overwrite, host=host)
            return result

        convert(arguments, job, host)
