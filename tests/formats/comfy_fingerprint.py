"""A custom node that shows the cache key of a video."""


class ShowFingerprint:
    FUNCTION, CATEGORY, RETURN_TYPES, OUTPUT_NODE = "show_fingerprint", "probes", (), True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"video": ("VIDEO", {})}}

    def show_fingerprint(self, video):
        return {"ui": {"text": [video.video.fingerprint()]}}


NODE_CLASS_MAPPINGS = {"ShowFingerprint": ShowFingerprint}
