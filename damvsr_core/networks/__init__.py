"""The networks: stock Stable Video Diffusion, and what DAM-VSR adds to it."""
