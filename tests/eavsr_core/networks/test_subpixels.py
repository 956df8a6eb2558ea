import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from damvsr.eavsr_core.networks.subpixels import bicubic


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([2, 4]))
def test_the_skip_is_pytorchs_antialiased_bicubic(height, width, factor):
    x = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    wanted = F.interpolate(x, scale_factor=factor, mode="bicubic", antialias=True)
    torch.testing.assert_close(bicubic(x, factor), wanted)
