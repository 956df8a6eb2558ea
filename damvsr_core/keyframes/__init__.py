"""Appearance: where the keyframes lie, and their reference images."""
