"""Chunk Start and Chunk End."""

from dataclasses import replace

from comfy_api.latest import Input, io

from ...video_core.models.chunks import LENGTHS, Chunking, in_chunks
from ...video_core.video import Frames
from ..bridge.host import HOST
from ..bridge.report import report
from ..bridge.sockets import from_socket, to_socket
from ..bridge.wording import counted
from ..inputs import CATEGORY
from .ends import Captured, End, graph_of
from .graph import check_downstream

MOST_FRAMES = 4096


class ChunkStart(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="DAMVSRChunkStart",
            display_name="Chunk Start (damvsr)",
            category=CATEGORY,
            description="Sends a video of any length through image nodes, a few frames at a time.",
            search_aliases=["long video", "batch frames", "loop", "low ram", "meta batch"],
            inputs=[
                io.Video.Input("video", tooltip="Of any length."),
                io.Int.Input(
                    "frames",
                    default=16,
                    min=1,
                    max=MOST_FRAMES,
                    tooltip="The most in one chunk. Lower it if memory runs out.",
                ),
                io.Int.Input(
                    "overlap",
                    default=0,
                    min=0,
                    max=MOST_FRAMES // 3,
                    tooltip="Frames that are cross-faded between chunks, up to a third of one. "
                    "Video models need some; image models none.",
                ),
                io.Combo.Input(
                    "lengths",
                    list(LENGTHS),
                    optional=True,
                    tooltip="What the model accepts. Chunks are padded to it, and trimmed again.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="Wire them on to Chunk End."),
                io.Int.Output(display_name="first_frame", tooltip="The chunk's, counting from 0."),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def execute(
        cls, video: Input.Video, frames: int, overlap: int, lengths: str = "any"
    ) -> io.NodeOutput:
        """Only for previews that hang off the body. Chunk End feeds the body itself."""
        check_downstream(graph_of(cls.hidden.dynprompt), cls.hidden.unique_id)
        return io.NodeOutput(Chunking(frames, overlap, lengths).first(from_socket(video)), 0)


class ChunkEnd(End):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return cls.schema_with(
            node_id="DAMVSRChunkEnd",
            display_name="Chunk End (damvsr)",
            description="Joins the chunks into a video with the source's timing and audio.",
            search_aliases=["long video", "join chunks", "loop end", "images to video"],
            outputs=[io.Video.Output(display_name="video")],
        )

    @classmethod
    def output(cls, captured: Captured) -> Input.Video:
        given = captured.settings
        chunking = Chunking(given["frames"], given["overlap"], given.get("lengths", "any"))
        if chunking.fade < chunking.overlap:
            HOST.notify(f"Chunks of {chunking.longest} frames overlap by only {chunking.fade}.")
        source = from_socket(given["video"])
        windows = chunking.windows(source)
        longest = counted(max(map(len, windows)), "frame")
        report().summary.append(f"{counted(len(windows), 'chunk')} of up to {longest}")
        video = in_chunks(source, captured.process, captured.key, chunking)

        def read(start: int) -> Frames:
            with captured.blaming_the_end():
                yield from video.frames(start)

        return to_socket(replace(video, read=read))
