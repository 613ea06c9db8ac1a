"""keel.export takes torchvision's detectors whole, and keeps the boxes that they keep."""

import pytest
import torch
from torchvision.models import detection, get_model
from torchvision.ops import batched_nms

import keel
from architectures import lively
from support import Function, assert_close
from tests.census.from_torchvision import backbone, detector, two_stage

pytestmark = pytest.mark.filterwarnings("error:keel. these sizes")


def test_batched_nms_of_any_number_of_boxes(tmp_path):
    def found(count):
        # On a grid of tenths many overlaps are within a rounding of the threshold, and many scores are equal.
        corners = torch.randint(-20, 20, (count, 2)) / 10
        boxes = torch.cat([corners, corners + torch.randint(1, 9, (count, 2)) / 10], 1)
        return boxes, torch.randint(50, (count,)) / 50, torch.randint(-2, 9, (count,))

    def suppress(boxes, scores, classes):
        is_kept = scores > 0.1
        return batched_nms(boxes[is_kept], scores[is_kept], classes[is_kept], 0.5)

    torch.manual_seed(0)
    keel.export(Function(suppress), tmp_path / "m.pt2", found(20))
    model = keel.load(tmp_path / "m.pt2", poison=True)
    for arguments in map(found, [0, 1, 2, 1000, 1500]):
        actual, expected, scores = model(*arguments), suppress(*arguments), arguments[1][arguments[1] > 0.1]
        # The order of equal scores is open.
        assert_close([actual.sort()[0], scores[actual]], [expected.sort()[0], scores[expected]])


def tiny_ssd():
    anchors = detection.anchor_utils.DefaultBoxGenerator([[2]])
    features = backbone()
    features.out_channels = [features.out_channels]
    return detection.ssd.SSD(features, anchors, (40, 40), 3, score_thresh=0.33, detections_per_img=10)


def tiny_retinanet():
    """As it is initialised, its best scores are within a rounding of each other, and so in no certain order."""
    module = detector("RetinaNet", score_thresh=0.01, detections_per_img=10)
    for layer in module.head.classification_head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return module


def full_size(name, **options):
    module = get_model(name, weights_backbone=None, num_classes=4, detections_per_img=10, **options)
    return lively(module, [torch.rand(3, 96, 128) for _ in range(4)])


def slow(make, name):
    return pytest.param(make, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "make",
    [
        tiny_ssd,
        slow(tiny_retinanet, "tiny_retinanet"),
        slow(lambda: detector("FCOS", score_thresh=0.01, detections_per_img=10), "tiny_fcos"),
        slow(lambda: two_stage("FasterRCNN"), "tiny_faster_rcnn"),
        slow(lambda: full_size("ssdlite320_mobilenet_v3_large"), "ssdlite"),
        slow(lambda: full_size("retinanet_resnet50_fpn", min_size=256, max_size=448, score_thresh=0.01), "retinanet"),
    ],
)
def test_a_detector_at_any_image_size(tmp_path, make):
    torch.manual_seed(0)
    module = make().eval()
    keel.export(module, tmp_path / "m.pt2", ([torch.rand(3, 60, 80)],))
    model = keel.load(tmp_path / "m.pt2", poison=True)
    for images in [torch.rand(3, 50, 61)], [torch.rand(3, 120, 70)]:
        with torch.no_grad():
            expected = module(images)
        assert len(expected[0]["boxes"]) > 0
        assert_close(model(images), expected, of_largest=2e-4)
