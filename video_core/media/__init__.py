"""Containers, codecs, colour and audio, as FFmpeg and Pillow hold them."""
