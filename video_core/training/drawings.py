"""Lettering, line art and repeating patterns, which photographs are short of.

Pictures are twice the size at which they should be used: downscaling smooths their edges.
"""

import math
import random
import string
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFont

SIDE = 1024
LETTERS = string.ascii_letters + string.ascii_lowercase + string.digits + " " * 12 + ".,!?"


def drawing(rng: random.Random) -> Image.Image:
    return rng.choice((_graphics, _cel))(rng)


def captions(height: int, width: int, rng: random.Random) -> Iterator[Image.Image]:
    """Lines of text in one style and place, each on a clear RGBA picture of exactly that size."""
    font = ImageFont.load_default(size := rng.randint(24, 90))
    ink, edge = rng.sample([(255, 255, 255), (0, 0, 0), _colour(rng)], 2)
    place = rng.uniform(-size, width), rng.uniform(-size / 2, 2 * height - size / 2)
    outline = rng.choice((0, rng.randint(1, size // 10)))
    while True:
        image = Image.new("RGBA", (2 * width, 2 * height))
        text = "".join(rng.choices(LETTERS, k=4 * width // size + 1))
        ImageDraw.Draw(image).text(place, text, ink, font, stroke_width=outline, stroke_fill=edge)
        yield image.resize((width, height), Image.Resampling.LANCZOS)


def _colour(rng: random.Random) -> tuple[int, ...]:
    grey, tint = rng.uniform(0, 255), rng.choice((10, 30, 90))
    return tuple(int(min(max(rng.gauss(grey, tint), 0), 255)) for _ in range(3))


def _graphics(rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), _colour(rng))
    pen = ImageDraw.Draw(image)
    for _ in range(60):
        x, y = rng.randrange(-100, SIDE), rng.randrange(-100, SIDE)
        right, bottom = x + rng.randint(40, 400), y + rng.randint(40, 400)
        ink, stroke = _colour(rng), rng.randint(2, 7)
        kind = rng.choice(("text", "text", "grid", "stripes", "ellipse", "lines"))
        if kind in ("text", "grid", "stripes"):
            pen.rectangle((x, y, right, bottom), _colour(rng))
        if kind == "text":
            font = ImageFont.load_default(size := rng.randint(18, 80))
            for top in range(y, bottom - size, size + 4):
                letters = rng.choices(LETTERS, k=2 * (right - x) // size)
                pen.text((x, top), "".join(letters), ink, font, stroke_width=rng.randint(0, 1))
        elif kind == "grid":
            for left in range(x, right, rng.randint(10, 60)):
                pen.line((left, y, left, bottom), ink, stroke)
            for top in range(y, bottom, rng.choice((rng.randint(10, 60), SIDE))):
                pen.line((x, top, right, top), ink, stroke)
        elif kind == "stripes":  # fine enough to alias, like distant windows or cloth
            pitch = rng.randint(5, 12)
            for top in range(y, bottom, pitch):
                pen.line((x, top, right, top), ink, pitch // 2)
        elif kind == "ellipse":
            pen.ellipse((x, y, right, bottom), rng.choice((None, _colour(rng))), ink, stroke)
        else:
            corners = [(rng.randint(x, right), rng.randint(y, bottom)) for _ in range(5)]
            pen.line(corners, ink, stroke)
    return image


def _cel(rng: random.Random) -> Image.Image:
    """Animation: flat colours within curved or pointed outlines of dark ink, and loose strokes."""
    side = 2 * SIDE  # Pillow's lines are jagged
    image = Image.new("RGB", (side, side), _colour(rng))
    pen, weight = ImageDraw.Draw(image), rng.uniform(6, 16)
    ink = tuple(level // rng.choice((4, 255)) for level in _colour(rng))
    for radius in sorted((25 * 20 ** rng.random() for _ in range(70)), reverse=True):
        x, y, start = rng.randrange(side), rng.randrange(side), rng.uniform(0, math.tau)
        lobes = [(n, rng.gauss(0, 0.25 / n), rng.uniform(0, math.tau)) for n in (2, 3, 5)]
        corners, outline = rng.choice((3, 4, 7, 120, 120, 120, 120)), []
        for angle in (start + math.tau * index / corners for index in range(corners + 1)):
            reach = radius * (1 + sum(depth * math.sin(n * angle + at) for n, depth, at in lobes))
            outline.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
        if rng.random() < 0.65:
            pen.polygon(outline, _colour(rng))
        else:
            outline = outline[: corners // 3 + 1]
        if rng.random() < 0.85:
            pen.line(outline, ink, round(weight * rng.uniform(0.6, 1.4)), joint="curve")
    return image.reduce(2)
