"""From files to networks, strictly."""
