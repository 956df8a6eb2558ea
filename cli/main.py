"""The `damvsr` command. Each subcommand's module is imported only when it runs."""

import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from ..video_core.runtime.errors import DamvsrError, explain_path_errors, unless_out_of_memory
from .arguments import parser

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):  # on Windows a redirected one is not Unicode
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    try:
        with unless_out_of_memory(), explain_path_errors():
            import_module(f".commands.{arguments.command}", __package__).run(arguments)
            return 0
        raise DamvsrError("The device ran out of memory: use smaller frames, crops or batches.")
    except DamvsrError as error:
        print(f"damvsr: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("damvsr: Stopped; the same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
