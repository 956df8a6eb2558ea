"""A model of each family at its full size: bundled, or on seeded weights."""

import math

from seeded import basicvsr_weights, noise, official_weights
from spandrel.architectures.Compact import Compact

from damvsr.eavsr_core.checkpoint import bundled_model, from_state_dict
from damvsr.eavsr_core.networks.steadied import SteadiedModel
from damvsr.video_core.models.image_model import recognise


def compact():
    """The shape of realesr-general."""
    shapes = {k: v.shape for k, v in Compact(num_conv=32).state_dict().items()}
    weights = {k: 0.1 * noise(k, s) / math.sqrt(math.prod(s[1:])) for k, s in shapes.items()}
    return SteadiedModel(recognise(weights))


FULL_SIZE = {
    "default": lambda: bundled_model(2),
    "faithful": lambda: bundled_model(2, "faithful"),
    "EAVSR+": lambda: from_state_dict(official_weights(4)),
    "RealBasicVSR": lambda: from_state_dict(basicvsr_weights("realbasicvsr")),
    "Real-ESRGAN compact": compact,
}
