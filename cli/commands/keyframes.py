from argparse import Namespace

from ...damvsr_core.keyframes.plan import plan_keyframes
from ...video_core.media.images import save_still
from ...video_core.runtime.files import check_replaceable
from ..files import read
from ..terminal import Terminal


def run(arguments: Namespace) -> None:
    with Terminal("cpu") as host:
        video = read(arguments.input, arguments, host)
        keyframes = plan_keyframes(video, 1, spacing=arguments.spacing)
        indices = keyframes.selected(arguments.frames)
        paths = [arguments.output / f"{index:05}.png" for index in indices]
        check_replaceable(paths[0], paths, [arguments.input], arguments.overwrite)
        host.begin("Saving", len(paths))
        for done, picture in enumerate(keyframes.pictures(indices)):
            save_still(picture, paths[done])
            host.reach(done + 1)
