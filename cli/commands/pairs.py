from argparse import Namespace

from ...video_core.data.pairs import make_pairs
from ..files import read
from ..terminal import Terminal


def run(arguments: Namespace) -> None:
    with Terminal("cpu") as host:
        wide, tele = (read(path, arguments, host) for path in (arguments.wide, arguments.tele))
        options = {"zoom": arguments.zoom, "delay": arguments.delay, "host": host}
        kept = make_pairs(wide, tele, arguments.output, arguments.scale, **options)
        host.notify(f"{kept} of {len(tele)} frames are paired in '{arguments.output}'.")
