"""Reading and writing with no model, against the `ffmpeg` command doing the same conversion.

PYTHONPATH=tests python benchmarks/files.py
"""

import subprocess
import tempfile
import time
from pathlib import Path

from footage import EXAMPLE

from damvsr import read_video, write_video

CASES = (("320:180", 1200), ("720:480", 600), ("1920:1080", 120))
H264 = ["-c:v", "libx264", "-crf", "16", "-c:a", "copy"]
ROUNDS = 5


def ffmpeg(*arguments: str | Path) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)


def both_times(source: Path, result: Path) -> tuple[float, float]:
    began = time.perf_counter()
    ffmpeg("-i", source, *H264, result)
    between = time.perf_counter()
    write_video(read_video(source), result, overwrite=True)
    return between - began, time.perf_counter() - between


def main() -> None:
    print("| size | frames | ffmpeg s | damvsr s | share of its speed |")
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "in.mp4"), Path(scratch, "out.mp4")
        for size, frames in CASES:
            looped = ["-stream_loop", "-1", "-i", str(EXAMPLE), "-t", str(frames / 25)]
            ffmpeg(*looped, "-vf", f"scale={size},noise=alls=4:allf=t", "-crf", "20", source)
            theirs, ours = map(min, *(both_times(source, result) for _ in range(ROUNDS)))
            print(
                f"| {size} | {frames} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
