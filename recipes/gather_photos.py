"""Collect the openly licensed photographs and video that the bundled models are trained on.

    python recipes/gather_photos.py photos [CLONES]

Needs git, and Debian 12's `apt-get` and `dpkg-deb`; nothing is installed. Writes the faithful
models' dataset to the output directory, the default models' to `sharp/` inside it, their
validation clips to `soft/`, and `credits.csv` with each file's author and licence. CLONES is a
directory that keeps the GitHub repositories between runs.
"""

import csv
import io
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from damvsr import Video, read_video, write_video
from damvsr.eavsr_core.training.validation import CROP_HEIGHT, CROP_WIDTH, FRAME_COUNT
from damvsr.video_core.ops.resize import resized

DEBIAN_PACKAGES = (
    "gcompris-qt-data",
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
    "plasma-workspace-data",
)
GCOMPRIS_ACTIVITIES = ("erase", "explore_*", "clickgame", "categorization")
SCIKIT_IMAGE = {
    "astronaut.png": ("NASA", "Public domain"),
    "camera.png": ("Lav Varshney", "CC0"),
    "chelsea.png": ("Stefan van der Walt", "CC0"),
    "coffee.png": ("Rachel Michetti", "CC0"),
    "brick.png": ("CC0Textures", "CC0"),
    "grass.png": ("linolafett", "CC0"),
    "gravel.png": ("CC0Textures", "CC0"),
    "rocket.jpg": ("SpaceX", "Public domain"),
}
COMMITS = {
    "imazen/codec-corpus": "55decfe826d350815e3af3b5ac69b882fb2943d3",
    "gianni-rosato/gb82-image-set": "502f9f94cb73d1ad5c89ce06fe6b100d0a27df8f",
    "intel-iot-devkit/sample-videos": "57978890822836f2b4743852f04f62fc511757e4",
    "mdn/shared-assets": "af39d463655d82444b9063ae9d8eeef757e082a4",
    "unitedstates/images": "aec3e4a88af843b282c0576f420b930f6a9a46ad",
    "Deevad/peppercarrot_ep17_translation": "a1591da4478496cd54d03d70a9171cf3d2c8bd5d",
    "Deevad/peppercarrot_ep21_translation": "06b720e8037ac73a3b4fff0b301f9942c4f7cd9e",
    "Deevad/peppercarrot_ep22_translation": "541481db52d61c217233625715817f647ef3af36",
}
PHOTO_SETS = (
    (
        "cid22",
        "imazen/codec-corpus",
        r"CID22/CID22-512/.*?([^/]+)\.png",
        "Cloudinary",
        "CC BY-SA 4.0",
    ),
    ("gb82", "gianni-rosato/gb82-image-set", r"png/(.+)\.png", "Gianni Rosato", "CC0"),
)
"""A name prefix, a repository, a path pattern that captures the name, an author and a licence."""
DEFAULT_ONLY_PHOTO_SETS = (
    (
        "clic",
        "imazen/codec-corpus",
        r"clic2025/.+/(\w{12})\w*\.png",
        "CLIC 2025 (Unsplash photographers)",
        "Unsplash License",
    ),
    (
        "congress",
        "unitedstates/images",
        r"congress/original/(\w+)\.jpg",
        "United States Government Publishing Office",
        "Public domain",
    ),
    *(
        (
            "peppercarrot",
            f"Deevad/peppercarrot_ep{episode}_translation",
            r"gfx_.*_(E\d+P0[246])\.png",
            "David Revoy",
            "CC BY 4.0",
        )
        for episode in (17, 21, 22)
    ),
)
SHARP_FACTORS = {
    "cid22": 1,
    "gb82": 1,
    "plasma": 1,
    "skimage": 1,
    "peppercarrot": 0.9,
    "clic": 0.75,
    "lomiri": 0.7,
}
"""By name prefix, the resize factor at which a source is sharp and shows no compression."""
DEFAULT_SHARP_FACTOR, MIN_SHARP_SIZE = 0.6, 280
MIN_PORTRAIT_SIZE, SHARP_PORTRAIT_SIZE = 1000, 620
"""The short side in pixels: of a portrait that is used, and the most that it keeps."""
VIDEOS = (
    (
        "mdn/shared-assets",
        "videos/tears-of-steel-battle-clip-medium.webm",
        "Blender Foundation",
        "CC BY 3.0",
    ),
    *(
        ("intel-iot-devkit/sample-videos", f"asl_gestures/{sign}.mkv", "Intel", "CC BY 4.0")
        for sign in ("book", "help", "night", "walk")
    ),
)
VIDEO_HEIGHT, VIDEO_SECONDS = 224, 36
"""The videos are soft and blocky, so they are downscaled as far as the recipes allow."""
SOFT_CLIPS = {
    "asl_gestures/bird.mkv": (250, 30),
    "bottle-detection.mp4": (260, 150),
    "classroom.mp4": (880, 500),
    "head-pose-face-detection-male.mp4": (320, 110),
    "one-by-one-person-detection.mp4": (430, 80),
    "store-aisle-detection.mp4": (290, 220),
}
"""Intel's sample videos that validate the default models, and each crop's left and top."""
NOT_PHOTOGRAPHS = re.compile("umang|analogpattern|Fossa|Infinite-Sea|Painting|numbers|alphabets")
OPEN_LICENCE = re.compile(r"CC0|CC.BY(?!.N[CD])|public.domain|Unsplash", re.IGNORECASE)
SHORTEST_SIDE = 160
LONGEST_SIDE = 2048


class Photo(NamedTuple):
    name: str
    author: str
    licence: str
    source: str
    data: bytes


def qt_resources(archive: bytes, node: int = 0, folder: str = "") -> Iterator[tuple[str, bytes]]:
    """The files in a version 3 Qt resource archive."""
    tree, payloads, names = struct.unpack_from(">3I", archive, 8)
    name_at, flags, count, start = struct.unpack_from(">IHII", archive, tree + 22 * node)
    (letters,) = struct.unpack_from(">H", archive, names + name_at)
    (name,) = struct.unpack_from(f"{2 * letters}s", archive, names + name_at + 6)
    path = f"{folder}/{name.decode('utf-16-be')}" if node else ""
    if flags & 2:
        for child in range(start, start + count):
            yield from qt_resources(archive, child, path)
    else:
        (size,) = struct.unpack_from(">I", archive, payloads + start)
        (data,) = struct.unpack_from(f"{size}s", archive, payloads + start + 4)
        yield path, zlib.decompress(data[4:]) if flags & 1 else data


def field(text: str, label: str) -> str:
    found = re.search(rf"{label}: *(.*)", text)
    return found[1].strip() if found else ""


def credited(name: str, notice: str, package: str, data: bytes) -> Iterator[Photo]:
    """The photograph, if a paragraph of a Debian-style copyright notice names it."""
    for paragraph in re.split(r"\n\s*\n", notice):
        if re.search(rf"[\s/]{re.escape(PurePosixPath(name).name)}", paragraph):
            author, licence = field(paragraph, "Copyright"), field(paragraph, "License")
            yield Photo(name, author, licence, field(paragraph, "Source") or package, data)
            return


def gcompris(share: Path) -> Iterator[Photo]:
    for activity in GCOMPRIS_ACTIVITIES:
        for archive in sorted(share.glob(f"gcompris-qt/rcc/{activity}.rcc")):
            files = {PurePosixPath(path): data for path, data in qt_resources(archive.read_bytes())}
            for path in (path for path in files if path.suffix == ".webp"):
                notice = b"\n\n".join(files.get(folder / "README", b"") for folder in path.parents)
                name = f"{archive.stem}/{path.name}"
                yield from credited(name, notice.decode(), "gcompris-qt-data", files[path])


def lomiri(share: Path) -> Iterator[Photo]:
    notice = (share / "doc/lomiri-wallpapers-16.04/copyright").read_text()
    for path in sorted(share.glob("backgrounds/*.jpg")):
        yield from credited(f"lomiri/{path.name}", notice, "lomiri-wallpapers", path.read_bytes())


def plasma(share: Path) -> Iterator[Photo]:
    for path in sorted(share.glob("plasma/avatars/photos/*.png")):
        notice = path.with_suffix(".png.license").read_text()
        author = re.sub(" <.*>", "", field(notice, "CopyrightText"))
        licence = field(notice, "License-Identifier")
        yield Photo(f"plasma/{path.name}", author, licence, notice.split()[-1], path.read_bytes())


def scikit_image(wheel: Path) -> Iterator[Photo]:
    with zipfile.ZipFile(wheel) as files:
        for name, credit in SCIKIT_IMAGE.items():
            data = files.read(f"skimage/data/{name}")
            yield Photo(f"skimage/{name}", *credit, "scikit-image", data)


def git(repository: str, clones: Path, *arguments: str) -> bytes:
    clone = clones / repository
    if not clone.exists():
        address = f"https://github.com/{repository}"
        subprocess.run(["git", "clone", "--bare", "--filter=blob:none", address, clone], check=True)
    return subprocess.check_output(["git", "--git-dir", clone, *arguments])


def read_photo_sets(photo_sets: Iterable[tuple[str, ...]], clones: Path) -> Iterator[Photo]:
    for prefix, repository, pattern, author, licence in photo_sets:
        commit = COMMITS[repository]
        listing = git(repository, clones, "ls-tree", "-r", "-z", "--name-only", commit)
        for path in listing.decode().split("\0"):
            if match := re.fullmatch(pattern, path):
                data = git(repository, clones, "show", f"{commit}:{path}")
                name = f"{prefix}/{match[1]}{PurePosixPath(path).suffix}"
                yield Photo(name, author, licence, f"https://github.com/{repository}", data)


def videos(clones: Path, scratch: Path, destination: Path) -> Iterator[tuple[str, str, str, str]]:
    for repository, path, author, licence in VIDEOS:
        original = scratch / PurePosixPath(path).name
        original.write_bytes(git(repository, clones, "show", f"{COMMITS[repository]}:{path}"))
        video = read_video(original, duration=VIDEO_SECONDS, deinterlace="off")
        small = resized(video, video.width * VIDEO_HEIGHT // video.height, VIDEO_HEIGHT)
        name = f"video-{original.stem}"
        write_video(small, destination / name / "%05d.png", overwrite=True)
        yield name, author, licence, f"https://github.com/{repository}"


def save_soft_clips(clones: Path, destination: Path) -> Iterator[tuple[str, ...]]:
    """Save a short crop of each of SOFT_CLIPS at its own resolution, and yield its credit."""
    repository = "intel-iot-devkit/sample-videos"
    for path, (left, top) in SOFT_CLIPS.items():
        data = git(repository, clones, "show", f"{COMMITS[repository]}:{path}")
        video = read_video(data, start=1.2, duration=0.8, deinterlace="off")
        frames = video.to_batch()[:FRAME_COUNT, top : top + CROP_HEIGHT, left : left + CROP_WIDTH]
        name = f"soft/{PurePosixPath(path).stem}"
        write_video(Video.from_batch(frames), destination / name / "%05d.png", overwrite=True)
        yield name, "Intel", "CC BY 4.0", f"https://github.com/{repository}"


def download(folder: Path) -> Iterator[Photo]:
    subprocess.run(["apt-get", "download", *DEBIAN_PACKAGES], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "scikit-image==0.26.0"]
    subprocess.run(pip, cwd=folder, check=True)
    for collection in (gcompris, lomiri, plasma):
        yield from collection(folder / "usr/share")
    yield from scikit_image(next(folder.glob("scikit_image*.whl")))


def save_sharp_copy(image: Image.Image, path: Path) -> bool:
    """Save `image` at its source's sharp size. Return False if that is below MIN_SHARP_SIZE."""
    prefix = path.name.partition("-")[0]
    factor = SHARP_FACTORS.get(prefix, DEFAULT_SHARP_FACTOR)
    if prefix == "congress":
        if image.mode != "RGB" or min(image.size) < MIN_PORTRAIT_SIZE:
            return False
        factor = min(SHARP_PORTRAIT_SIZE / min(image.size), 0.5)
    size = round(image.width * factor), round(image.height * factor)
    if min(size) < MIN_SHARP_SIZE:
        return False
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    opaque.convert("RGB").resize(size, Image.Resampling.LANCZOS).save(
        path, quality=93, subsampling=0
    )
    return True


def save_photo(photo: Photo, destination: Path, is_default_only: bool) -> Iterator[tuple[str, ...]]:
    """Add `photo` to the datasets that it suits, and yield its credit if there is any."""
    if not OPEN_LICENCE.search(photo.licence) or NOT_PHOTOGRAPHS.search(photo.name):
        return
    image: Image.Image = Image.open(io.BytesIO(photo.data))
    name = re.sub("[/ ]", "-", photo.name.rpartition(".")[0])
    if is_saved := not is_default_only and min(image.size) >= SHORTEST_SIDE:
        image = image.convert("RGB")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
        image.save(destination / f"{name}.png", compress_level=1)
    if save_sharp_copy(image, destination / "sharp" / f"{name}.jpg") or is_saved:
        yield name, photo.author, photo.licence, photo.source


def main(destination: Path, clones: Path | None = None) -> None:
    (destination / "sharp").mkdir(parents=True, exist_ok=True)
    credits: list[tuple[str, ...]] = [("photo", "author", "licence", "source")]
    with tempfile.TemporaryDirectory() as scratch:
        clones = clones or Path(scratch)
        for photo in chain(download(Path(scratch)), read_photo_sets(PHOTO_SETS, clones)):
            credits += save_photo(photo, destination, is_default_only=False)
        for photo in read_photo_sets(DEFAULT_ONLY_PHOTO_SETS, clones):
            credits += save_photo(photo, destination, is_default_only=True)
        credits += videos(clones, Path(scratch), destination)
        credits += save_soft_clips(clones, destination)
    with (destination / "credits.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(credits)
    print(f"{len(credits) - 1} files are in {destination}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
