"""Image upscalers, which generate the references."""
