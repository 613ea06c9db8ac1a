"""Stand-ins, while tracing, for the parts of torchvision's detectors that branch on a count of boxes or fix a size."""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._library.fake_impl import FakeImplCtx

# Up to this many boxes, batched_nms moves the classes apart and suppresses them at once. That rounds the coordinates,
# so to keep the same boxes, the stand-in does likewise.
_MOST_BOXES_AT_ONCE = {"cpu": 1000}
_MOST_BOXES_AT_ONCE_ELSEWHERE = 25_000


def _is_any_left(is_left: Tensor, *_: Tensor) -> Tensor:
    return is_left.any()


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    def suppress_group(
        is_left: Tensor, is_kept: Tensor, boxes: Tensor, scores: Tensor, groups: Tensor
    ) -> tuple[Tensor, Tensor]:
        is_member = groups == groups.masked_fill(~is_left, torch.iinfo(torch.int64).max).min()
        (members,) = torch.where(is_member)
        kept = torch.ops.torchvision.nms(boxes[members], scores[members], iou_threshold)
        return is_left & ~is_member, is_kept.index_fill(0, members[kept], True)

    is_left = torch.ones_like(scores, dtype=torch.bool)
    is_at_once = is_left.sum() <= _MOST_BOXES_AT_ONCE.get(boxes.device.type, _MOST_BOXES_AT_ONCE_ELSEWHERE)
    # There may be no box, and then there is no greatest coordinate.
    greatest = torch.cat([boxes.flatten(), boxes.new_full([1], -torch.inf)]).max()
    boxes = torch.where(is_at_once, boxes + (idxs.to(boxes) * (greatest + 1))[:, None], boxes)
    operands = boxes.detach(), scores.detach(), torch.where(is_at_once, 0, idxs.long())
    _, is_kept = torch.ops.higher_order.while_loop(_is_any_left, suppress_group, (is_left, ~is_left), operands)
    kept: Tensor = torch.where(is_kept)[0]
    return kept.index_select(0, scores[kept].argsort(descending=True, stable=True))


def _decode(coder: Any, rel_codes: Tensor, boxes: list[Tensor]) -> Tensor:
    joined = torch.cat(boxes)
    decoded: Tensor = coder.decode_single(rel_codes.flatten(1), joined)
    return torch.unflatten(decoded, 1, (decoded.shape[1] // 4, 4))


def _least(*values: Any) -> Any:
    return functools.reduce(torch.sym_min, values if len(values) > 1 else values[0])


def _batch_images(transform: Any, images: list[Tensor], size_divisible: int = 32) -> Tensor:
    greatest = (functools.reduce(torch.sym_max, [image.shape[axis] for image in images]) for axis in (1, 2))
    height, width = ((size + size_divisible - 1) // size_divisible * size_divisible for size in greatest)
    return torch.stack([torch.constant_pad_nd(x, (0, width - x.shape[2], 0, height - x.shape[1])) for x in images])


def _stand_ins(torchvision: Any) -> list[tuple[object, str, object]]:
    detection = torchvision.models.detection
    modules = [module for module in sys.modules.copy().values() if isinstance(module, ModuleType)]
    importers = [module for module in modules if vars(module).get("batched_nms") is torchvision.ops.batched_nms]
    return [
        *((module, "batched_nms", _batched_nms) for module in importers),
        (detection._utils.BoxCoder, "decode", _decode),
        (detection.transform.GeneralizedRCNNTransform, "batch_images", _batch_images),
        # `min` chooses an image's scale. Python's own `min` would fix the choice that the example made.
        (detection.transform, "min", _least),
        # nms makes its symbolic count with this method. The original would assert that at least two boxes are kept.
        (FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
    ]


@contextmanager
def any_image() -> Iterator[None]:
    torchvision = sys.modules.get("torchvision")
    with ExitStack() as stack:
        for owner, name, stand_in in _stand_ins(torchvision) if torchvision else []:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        yield
