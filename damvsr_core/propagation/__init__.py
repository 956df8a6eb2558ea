"""References carried along the optical flow, without diffusion."""
