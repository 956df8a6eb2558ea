"""The model families, and the tuned layers that they share."""
