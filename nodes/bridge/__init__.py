"""What adapts ComfyUI's host, sockets, folders and previews to the library."""
