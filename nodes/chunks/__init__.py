"""Running the part of a graph between two nodes once for each chunk, or for each keyframe."""
