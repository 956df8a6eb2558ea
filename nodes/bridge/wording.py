"""Figures as the nodes show them."""

from ...video_core.video import Video


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def time_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def rate_text(rate: float, unit: str) -> str:
    return f"{rate:,.1f} {unit}s/s" if rate >= 1 else f"{time_text(1 / rate)} per {unit}"


def described(video: Video) -> str:
    return (
        f"{video.width}x{video.height}, {counted(len(video), 'frame')} at "
        f"{float(video.timeline.rate):.5g} fps, {time_text(float(video.timeline.duration))}"
    )
