from argparse import Namespace

from ...eavsr_core.checkpoint import load_model
from ...jobs.check import check_damvsr, check_eavsr, describe_machine
from ...video_core.runtime.errors import DamvsrError
from ...video_core.write.write import write_video
from .. import diffusion
from ..terminal import Terminal


def run(arguments: Namespace) -> None:
    if not arguments.overwrite and any(arguments.output.glob("*.mp4")):
        raise DamvsrError(f"'{arguments.output}' holds videos already; --overwrite replaces them.")
    with Terminal(arguments.device) as host:
        for name, found, _ in describe_machine(host):  # before any weights can be found missing
            print(f"- {name}: {found}", flush=True)
        if arguments.eavsr:
            findings = check_eavsr(load_model(arguments.eavsr), arguments.frames, host)
        else:
            findings = check_damvsr(
                scale=arguments.scale,
                frames=arguments.frames,
                **diffusion.sampling(arguments, host),
                **diffusion.restorers(arguments),
            )
        for name, found, result in findings:
            host.bar.close()
            print(f"- {name}: {found}", flush=True)
            if result:
                path = arguments.output / f"{name.replace(' ', '_')}.mp4"
                write_video(result, path, overwrite=arguments.overwrite)
