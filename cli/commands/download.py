import sys
from argparse import Namespace

from ...damvsr_core.catalogue import releases_named
from ...video_core.models.downloads import plan_download
from ...video_core.runtime.errors import DamvsrError
from ..terminal import Terminal
from ..weights import models_folder


def run(arguments: Namespace) -> None:
    models = models_folder(arguments)
    releases = releases_named(arguments.names)
    with Terminal("cpu", "MB") as host:
        planned = (plan_download(release, models, host) for release in releases)
        downloads = [download for download in planned if download.files]
        for download in downloads:
            host.notify(str(download))
        if downloads and not arguments.yes:
            print(f"Download into '{models}'? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise DamvsrError("Nothing was downloaded; --yes agrees without being asked.")
        for download in downloads:
            download.fetch(host)
        host.notify(f"The models are in '{models}'.")
