"""Whole jobs, put together from the two model packages. Nothing is computed until it is pulled."""
