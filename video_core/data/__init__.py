"""Data sets, and making aligned pairs for them."""
