"""PaddleDetection's operators."""

from .writing import IMAGE, F, case, convert_to_static, integers, known, operator, paddle, reals, weight


def multiclass_nms(boxes, scores, counts=None, **settings):
    settings = {
        "score_threshold": 0.3,
        "nms_top_k": 20,
        "keep_top_k": 15,
        "nms_threshold": 0.4,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
    } | settings
    outputs, dtypes = ("Out", "Index", "NmsRoisNum"), ("float32", "int32", "int32")
    inputs = {"BBoxes": boxes, "Scores": scores, "RoisNum": counts}
    return operator("multiclass_nms3", inputs, outputs, dtypes, **settings)


@case(reals("n", 40, 2, low=0, high=8), reals("n", 40, 2, low=2, high=9), reals("n", 3, 40, low=0, high=1))
def suppression(corners, sizes, scores):
    boxes = paddle.concat([corners, corners + sizes], -1)
    return (
        *multiclass_nms(boxes, scores),
        *multiclass_nms(boxes, scores, normalized=False, background_label=1, keep_top_k=-1, nms_top_k=-1),
        *multiclass_nms(boxes, scores, nms_threshold=0.8, nms_eta=0.9, keep_top_k=100),
        *multiclass_nms(boxes, scores, score_threshold=2.0),
    )


@case(reals("n", 3, 32, 48), reals("n", 2, low=0.5, high=2))
def detection_head(image, scale_factor):
    """The way PicoDet and PP-YOLOE go from features to boxes: anchor points, distances as distributions, and NMS."""
    scores, boxes = [], []
    for stride in 8, 16:
        features = F.swish(F.conv2d(image, weight(8, 3, stride, stride, low=-0.1, high=0.1), stride=stride))
        features = features * F.sigmoid(F.conv2d(F.adaptive_avg_pool2d(features, 1), weight(8, 8, 1, 1)))
        h, w = paddle.shape(features)[2], paddle.shape(features)[3]
        ys, xs = paddle.meshgrid(paddle.arange(h).astype("float32") + 0.5, paddle.arange(w).astype("float32") + 0.5)
        points = paddle.stack([xs, ys], -1).reshape([-1, 2])
        bins = F.conv2d(features, weight(20, 8, 1, 1)).reshape([-1, 4, 5, h * w]).transpose([0, 2, 3, 1])
        before, after = paddle.split(F.conv2d(F.softmax(bins, 1), weight(1, 5, 1, 1, low=0.5)).squeeze(1), 2, -1)
        boxes.append(paddle.concat([points - before, points + after], -1) * stride)
        scores.append(F.sigmoid(F.conv2d(features, weight(3, 8, 1, 1))).reshape([-1, 3, h * w]))
    y_scale, x_scale = paddle.split(scale_factor, 2, -1)
    scale = paddle.concat([x_scale, y_scale, x_scale, y_scale], -1).reshape([-1, 1, 4])
    found, _, counts = multiclass_nms(paddle.concat(boxes, 1) / scale, paddle.concat(scores, -1).sqrt())
    return found, counts


def boxes_from(corners, sizes):
    return paddle.concat([corners, corners + sizes], -1)


@case(reals("n", 40, 2, low=0, high=8), reals("n", 40, 2, low=2, high=9), reals("n", 3, 40, low=0, high=1))
def matrix_suppression(corners, sizes, scores):
    boxes = boxes_from(corners, sizes)
    for settings in (
        (0.3, 0.2, 20, 15, False, 2.0, -1, True),
        (0.1, 0.1, -1, -1, True, 1.5, 1, False),
        (2.0, 0.1, 20, 15, False, 2.0, 0, True),
    ):
        yield from paddle.vision.ops.matrix_nms(boxes, scores, *settings, return_index=True)
    yield paddle.vision.ops.nms(boxes[0], 0.3)


@case(reals(30, 3, 2, low=0, high=8), reals(30, 3, 2, low=2, high=9), reals(30, 3, low=0, high=1))
def suppression_of_regions(corners, sizes, scores):
    boxes, counts = boxes_from(corners, sizes), known([12, 18], "int32")
    yield from multiclass_nms(boxes, scores, counts, keep_top_k=10)
    yield from multiclass_nms(boxes, scores, counts, keep_top_k=100, nms_top_k=5, background_label=2, normalized=False)


@case(reals("n", 27, "h", "w"), integers("n", 2, low=200, high=500, dtype="int32"))
def yolo_boxes(x, sizes):
    decode, anchors = paddle.vision.ops.yolo_box, [10, 13, 16, 30, 33, 23]
    yield from decode(x, sizes, anchors, 4, 0.3, 32)
    yield from decode(x, sizes, anchors, 3, 0.4, 16, False, scale_x_y=1.2, iou_aware=True, iou_aware_factor=0.4)


@case(IMAGE, reals("n", 3, 40, 64))
def prior_boxes(features, image):
    priors = paddle.vision.ops.prior_box
    yield from priors(features, image, [8.0])
    yield from priors(features, image, [8.0, 12.0], [16.0, 20.0], [2.0, 1.0, 0.5, 3.0], flip=True, clip=True)
    yield from priors(features, image, [8.0], [16.0], [2.0], steps=[4.0, 5.0], min_max_aspect_ratios_order=True)


@case(reals("h", 4, low=1, high=9), reals(4, "w", low=1, high=9), reals("w", "h", 4, low=-1, high=1))
def box_coding(first, second, deltas):
    code = paddle.vision.ops.box_coder
    priors, targets = (boxes_from(each[:, :2], each[:, 2:]) for each in (first, second.transpose([1, 0])))
    return (
        code(priors, first / 9, targets),
        code(priors, [0.1, 0.1, 0.2, 0.2], targets, box_normalized=False),
        code(priors, first / 9, deltas, "decode_center_size", False),
        code(targets, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", axis=1),
    )


@case(reals(3, 4, "h", "w"), reals(9, 2, low=-3, high=20), reals(9, 2, low=0, high=15))
def region_pooling(x, corners, sizes):
    boxes, counts = boxes_from(corners, sizes), known([4, 0, 5], "int32")
    return (
        paddle.vision.ops.roi_align(x, boxes, counts, (3, 2), 0.5),
        paddle.vision.ops.roi_align(x, boxes, counts, 2, 0.5, sampling_ratio=2, aligned=False),
        paddle.vision.ops.roi_pool(x, boxes, counts, (2, 3), 0.5),
    )


@case(
    reals("n", 3, "h", "w", low=0, high=1),
    reals("n", 12, "h", "w", low=-1, high=1),
    reals("n", 2, low=60, high=100),
    reals("h", "w", 3, 4, low=4, high=60),
)
def proposals(scores, deltas, extents, numbers):
    """An R-CNN, from the outputs of its first stage to the features of its regions."""
    vision = paddle.vision.ops
    inputs = scores, deltas, extents, boxes_from(numbers[..., :2], numbers[..., 2:]), numbers / 60
    for pixel_offset in False, True:
        settings = {"pixel_offset": pixel_offset, "return_rois_num": True}
        yield from vision.generate_proposals(*inputs, 20, 5, min_size=500.0, **settings)
        yield from vision.generate_proposals(*inputs, 6000, 1000, 0.8, 8.0, 0.9, **settings)
        boxes, _, counts = vision.generate_proposals(*inputs, 100, 30, 0.5, **settings)
        levels, places, level_counts = vision.distribute_fpn_proposals(boxes, 2, 5, 4, 32, pixel_offset, counts)
        yield from (*levels, places, *level_counts)
        pooled = [vision.roi_align(deltas, *each, 2, 0.1, 2) for each in zip(levels, level_counts, strict=True)]
        yield paddle.gather(paddle.concat(pooled), places)


@case(reals("n", 3, 4, 5, low=0, high=1), reals("n", 12, 4, 5, low=-1, high=1), reals(4, 5, 3, 4, low=4, high=60))
def proposals_for_each_image(scores, deltas, numbers):
    """As PaddleDetection's first stage has it. Paddle 3 declares the counts in the loop to be floats."""
    anchors = boxes_from(numbers[..., :2], numbers[..., 2:])

    def each_image(scores, deltas, anchors, variances):
        found = []
        for i in range(paddle.shape(scores)[0]):
            inputs = scores[i : i + 1], deltas[i : i + 1], paddle.full([1, 2], 90.0), anchors, variances
            boxes, _, count = paddle.vision.ops.generate_proposals(*inputs, 30, 4, return_rois_num=True)
            found.append(boxes)
        return paddle.concat(found), count

    return convert_to_static(each_image)(scores, deltas, anchors, numbers / 60)
