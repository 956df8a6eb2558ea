"""DAM-VSR (Kong et al., 2025): appearance from keyframes, motion from the video."""
