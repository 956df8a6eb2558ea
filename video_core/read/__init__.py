"""From a file or a folder of frames to a Video."""
