import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pgssd.models.network import STRIDE
from pgssd.models.tiling import HALO, Tiling


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.tuples(st.integers(1, 260), st.integers(1, 130), st.integers(1, 130)), st.integers(48**3, 2**21), st.data())
def test_slabs_cover_the_body_once_with_their_halo_and_fit(shape, voxels, data):
    body = np.zeros(shape, bool)
    for _ in range(data.draw(st.integers(0, 3))):
        body[*(data.draw(st.slices(size)) for size in shape)] = True
    tiling, covered = Tiling(voxels), np.zeros(shape, int)
    for slab in tiling.slabs(body):
        covered[slab.wanted, *slab.box[1:]] += 1
        assert slab.box[0].start == max(slab.wanted.start - HALO, 0)
        assert slab.box[0].stop >= min(slab.wanted.stop + HALO, len(body))
        assert not any(edge % STRIDE for part in slab.box for edge in (part.start, part.stop))
        assert math.prod(tiling.tile(slab.shape)) <= voxels
    assert (covered[body] == 1).all()


def test_a_narrow_part_of_the_body_gets_a_narrow_box():
    body = np.zeros((400, 200, 200), bool)
    body[:200, 20:180, 20:180] = body[200:, 80:120, 80:120] = True
    assert [slab.shape[1:] for slab in Tiling(10**8).slabs(body)] == [(168, 168), (48, 48)]
