"""The VideoModel interface, the runner that serves it, and fetching weights."""
