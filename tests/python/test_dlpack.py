"""Arrays of other libraries, which offer only DLPack. cuda_on_stand_ins.py has those on a GPU."""

import numpy as np
import pytest
import torch

import keel
from programs import TAGGER, assert_passes_silently
from scripts import QUIET, defined
from support import assert_close, export


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OlderForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("kind", [Foreign, OlderForeign])
def test_it_is_read_with_its_strides_and_gives_numpy_arrays(kind):
    x = torch.randn(3, 4).bfloat16().t()
    model = keel.load(export(lambda x: x.float() * 2, x))
    model(x)
    result = model(kind(x))
    assert isinstance(result, np.ndarray)
    assert_close(result, x.float() * 2)


def test_it_is_written_only_if_it_says_that_it_may_be():
    model, x = keel.load(export(lambda x: x.add_(1).sum(), torch.ones(2))), np.ones(2, np.float32)
    assert model(Foreign(x)) == 4 and x.tolist() == [2, 2]
    with pytest.raises(keel.InputError, match="writable"):
        model(OlderForeign(x))
    x.flags.writeable = False
    with pytest.raises(keel.InputError, match="read-only"):
        model(Foreign(x))
    assert x.tolist() == [2, 2]


def test_one_that_cannot_be_shared():
    model = keel.load(export(torch.neg, torch.ones(2)))
    with pytest.raises(keel.InputError, match="DLPack"):
        model(Foreign(np.ones(2, ">f4")))
    with pytest.raises(keel.InputError, match="dtype"):
        model(Foreign(torch.ones(2).to(torch.float8_e5m2)))


@QUIET
def test_a_script_takes_one():
    model = keel.load(defined("def forward(self, x):\n    return x + 1\n"))
    assert_close(model(Foreign(np.ones(2, np.float32))), torch.full([2], 2.0))


def test_a_bare_capsule_with_no_torch():
    assert_passes_silently(f"""
        import keel, numpy
        model, ids = keel.load({str(TAGGER)!r}), numpy.arange(2)
        assert (model(ids.__dlpack__()) == model(ids)).all()
    """)
