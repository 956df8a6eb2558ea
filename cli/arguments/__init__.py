"""Every command's arguments. They import no PyTorch, so that `--help` is instant."""

from argparse import ArgumentParser
from typing import NoReturn

from ... import __version__
from . import measuring, restoring, training, upscaling


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help).\n")


def parser() -> ArgumentParser:
    root = _Parser("damvsr", description="Upscale, restore and restyle video of any length.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in (upscaling, restoring, measuring, training):
        for name, (summary, define) in group.COMMANDS.items():
            sentence = f"{summary[0].upper()}{summary[1:]}."
            define(commands.add_parser(name, help=summary, description=sentence))
    return root
