from argparse import Namespace

from ...video_core.media.images import check_still_destination, save_still
from ...video_core.ops.compare import compare, temporal_profile
from ...video_core.read.pairing import read_pair
from ...video_core.write.write import check_destination
from ..arguments.common import FOLDER_RATE
from ..files import write
from ..terminal import Terminal


def run(arguments: Namespace) -> None:
    sources = arguments.first, arguments.second
    check_destination(arguments.output, sources, arguments.overwrite)
    if arguments.profile:
        check_still_destination(arguments.profile, sources, arguments.overwrite)
    with Terminal() as host:
        rate = None if arguments.fps is FOLDER_RATE else arguments.fps  # unless it was given
        first, second = read_pair(
            sources, arguments.start, arguments.duration, arguments.deinterlace, rate, host
        )
        together = compare(first, second, arguments.layout, arguments.position)
        if arguments.profile:
            profile = temporal_profile(compare(first, second, "side-by-side"), arguments.row, host)
        write(together, arguments.output, arguments, host)
        if arguments.profile:
            save_still(profile, arguments.profile)
