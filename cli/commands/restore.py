from argparse import Namespace
from functools import partial

from ...jobs.diffusion import restore
from .. import diffusion, references
from ..distributed import DistributedHost
from ..files import convert


def run(arguments: Namespace) -> None:
    with DistributedHost(arguments.device) as host:
        settings = diffusion.sampling(arguments, host) | diffusion.restorers(arguments)
        settings |= {name: vars(arguments)[name] for name in ("scale", "height", "width")}
        job = partial(restore, pictures=references.pictures(arguments), **settings)
        convert(arguments, job, host)
