import json
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from ...jobs.evaluate import run_protocol
from ...jobs.upscale import open_model
from ...video_core.data.datasets import name_of_sequence, results_and_truths, sequences_in
from ...video_core.metrics.scoring import Scorer, Scores, table
from ...video_core.read.pairing import read_pair
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.host import Host
from ...video_core.video import Video
from ..files import read
from ..terminal import Terminal


def run(arguments: Namespace) -> None:
    if arguments.model and (arguments.truth or arguments.source):
        given = "--truth" if arguments.truth else "--source"
        raise DamvsrError(f"With --model the data set holds the truth, so leave out {given}.")
    with Terminal(arguments.device) as host:
        has_truth = bool(arguments.truth or arguments.model)
        options = arguments.protocol, arguments.metrics, arguments.weights, arguments.raft
        scorer = Scorer(has_truth, *options, host)
        each = {
            name: scorer.score(made, truth, source)
            for name, made, truth, source in _videos(arguments, host)
        }
    overall = Scores.mean(list(each.values()))
    if arguments.json:
        report = {
            "protocol": arguments.protocol,
            "values": overall.values,
            "skipped": overall.skipped,
            "videos": {name: scores.values for name, scores in each.items()},
            "frames": {name: scores.frames for name, scores in each.items()},
        }
        print(json.dumps(report))
    else:
        print(table(each) if len(each) > 1 else next(iter(each.values())))


def _videos(
    arguments: Namespace, host: Host
) -> Iterator[tuple[str, Video, Video | None, Video | None]]:
    """Each result's name, the result, its truth and its source."""
    opened = partial(read, arguments=arguments, host=host)
    if arguments.model:
        model = open_model("default" if arguments.model == "bundled" else arguments.model)
        made = run_protocol(arguments.result, arguments.protocol, model, opened, host)
        yield from ((*each, None) for each in made)
        return
    against = arguments.truth or arguments.source
    pairs = results_and_truths(arguments.result, against)
    is_set = against and pairs[0][1] != against
    if is_set and len(pairs) < (count := len(sequences_in(against))):
        kind = "truths" if arguments.truth else "sources"
        host.notify(f"Only {len(pairs)} of the {count} {kind} have a result to score.")
    for path, other in pairs:
        name = name_of_sequence(path)
        if arguments.source and other:
            span = arguments.start, arguments.duration
            source, result = read_pair([other, path], *span, "off", arguments.fps, host)
            if len(source) != len(result):  # the job deinterlaced it
                source, result = read_pair([other, path], *span, "auto", arguments.fps, host)
            yield name, result, None, source
        else:
            yield name, opened(path), opened(other) if other else None, None
