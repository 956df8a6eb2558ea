"""From references and controls to clips of latents, and from those to a video."""
