"""Audio channel layouts: which an encoder holds, and how channels get there without being mixed."""

from collections.abc import Collection

import av

USUAL = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
"""What channels that have no labels are taken for, by their count."""
HELD = {
    # FFmpeg's versions disagree on the order of AAC's other layouts, and few players read them.
    "aac": ("mono", "stereo", "3.0", "4.0", "quad", "5.0", "5.1", "7.1"),
    "ac3": ("2.1", "3.0(back)", "3.1", "4.1"),
    "libopus": USUAL,
    "flac": USUAL,
}
MOST_FLAC_CHANNELS = 8
SIDES_AS_BACKS = {"SL": "BL", "SR": "BR"}


def speakers(layout: str) -> tuple[str, ...] | None:
    """Each channel's speaker, or None if they have no labels. One surround pair counts as back."""
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    is_labelled = all(name.isalpha() or name == "LFE2" for name in names)
    if not is_labelled or {"NONE", "UNK", "UNSD"} & {*names} or len({*names}) < len(names):
        return None
    return tuple(names if "BL" in names else (SIDES_AS_BACKS.get(name, name) for name in names))


def channel_count(layout: str) -> int:
    return av.AudioLayout(layout).nb_channels


def routes(source: str, target: str) -> list[int | None] | None:
    """For each of the target's channels, the source's that feeds it. None if one has no place."""
    count, room = channel_count(source), channel_count(target)
    given, wanted = speakers(source), speakers(target)
    if count == 1 and wanted and room > 1:
        fed = ("FC",) if "FC" in wanted else wanted[:2]
        return [0 if name in fed else None for name in wanted]
    if given is None or wanted is None or room <= 2:
        return [*range(count), *[None] * (room - count)] if count <= room else None
    if not {*given} <= {*wanted}:
        return None
    return [given.index(name) if name in given else None for name in wanted]


def layout_for_all(layouts: Collection[str]) -> str:
    """The smallest that has a place for every channel of each."""
    widest = max(layouts, key=channel_count)
    named = dict.fromkeys(name for each in layouts for name in speakers(each) or ())
    choices = [widest, *USUAL[channel_count(widest) - 1 :], "+".join(named)]
    return next(c for c in choices if all(routes(each, c) is not None for each in layouts))


def layout_in(encoder: str, layout: str, has_loud_lfe: bool = False) -> str | None:
    """The encoder's name for the same channels, or None if it would mix or drop any.

    `has_loud_lfe` says that the channel in the LFE's place holds more than bass.
    """
    count, same = channel_count(layout), None
    for each in (*USUAL[count - 1 : count], *HELD.get(encoder, ())):
        is_held = each in HELD.get(encoder, ()) and channel_count(each) == count
        if is_held and routes(layout, each) is not None:
            same = each
            break
    if encoder.startswith("pcm_") or (encoder == "flac" and count <= MOST_FLAC_CHANNELS):
        return same or layout
    cuts_lfe = encoder != "libopus" or opus_options(same or layout)
    return None if has_loud_lfe and cuts_lfe else same


def opus_options(layout: str) -> dict[str, str]:
    """By default FFmpeg swaps channels of these two. The other mode keeps only the LFE's bass."""
    return {"mapping_family": "1"} if layout in ("5.0", "6.1") else {}


def is_guessable(layout: str) -> bool:
    """Whether a player that knows only the count of channels plays each from the right speaker."""
    count = channel_count(layout)
    if count <= 2 or speakers(layout) is None:
        return True
    return count <= len(USUAL) and speakers(layout) == speakers(f"{count}c")
