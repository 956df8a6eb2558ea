"""Motion: the videos that ControlNets follow."""
