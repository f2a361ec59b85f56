"""The layers of networks."""

from .writing import IMAGE, ROWS, F, case, integers, legacy_op, operator, paddle, reals, uniform, weight


@case(IMAGE)
def convolution(x):
    return (
        F.conv2d(x, weight(6, 4, 3, 3), weight(6), stride=2, padding=1),
        F.conv2d(x, weight(6, 2, 3, 2), padding=[2, 0, 1, 3], dilation=[2, 1], groups=2),
        F.conv2d(x, weight(3, 4, 4, 3), stride=2, padding="SAME"),
        F.conv2d(x, weight(3, 4, 3, 3), padding="SAME", dilation=2),
        F.conv2d(x, weight(3, 4, 3, 3), padding="VALID"),
        F.conv2d(x, weight(4, 1, 5, 5), stride=[2, 1], padding=2, groups=4),
        F.conv2d(x.transpose([0, 2, 3, 1]), weight(5, 4, 3, 3), weight(5), padding=1, data_format="NHWC"),
    )


@case(IMAGE, reals("n", 4, 5, 6))
def transposed_convolution(x, fixed):
    return (
        F.conv2d_transpose(x, weight(4, 3, 2, 2), weight(3), stride=2),
        F.conv2d_transpose(x, weight(4, 3, 3, 3), stride=2, padding=1, output_padding=1, groups=2),
        F.conv2d_transpose(x, weight(4, 1, 4, 4), stride=2, padding=1, groups=4),
        F.conv2d_transpose(fixed, weight(4, 3, 3, 3), stride=2, padding="SAME"),
        F.conv2d_transpose(fixed, weight(4, 3, 3, 3), stride=2, output_size=[12, 13]),
    )


@case(IMAGE)
def pooling(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 1, "SAME"),
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, exclusive=False),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        F.avg_pool2d(x, [3, 2], [3, 2]),
        F.avg_pool2d(x[:, :, :2], [3, 2], [3, 2]),
        F.avg_pool2d(x, 4, 3, "SAME", exclusive=False),
        F.avg_pool2d(x.transpose([0, 2, 3, 1]), 2, data_format="NHWC"),
    )


@case(IMAGE)
def windows_outside_the_image(x):
    for window, stride, padding in (1, 2, 0), (2, 3, 1), (2, 5, 1), (1, 5, 0), ([9, 10], 2, 0):
        yield F.max_pool2d(x, window, stride, padding, ceil_mode=True)
        yield F.avg_pool2d(x, window, stride, padding, ceil_mode=True)
        yield F.avg_pool2d(x, window, stride, padding, ceil_mode=True, exclusive=False)


@case(IMAGE, reals("n", 4, 6, 8))
def adaptive_pooling(x, fixed):
    sizes = 1, [3, 5], [1, 20]
    return (
        *(F.adaptive_avg_pool2d(x, size) for size in sizes),
        F.adaptive_avg_pool2d(fixed, [3, 2]),
        *(F.adaptive_max_pool2d(x, size) for size in sizes[:2]),
    )


@case(IMAGE, ROWS, reals("n", 3, 6))
def normalisation(x, rows, fixed):
    def statistics(size):
        return weight(size), weight(size, low=0.5), weight(size), weight(size)

    return (
        F.batch_norm(x, *statistics(4), epsilon=1e-3),
        F.batch_norm(rows, *statistics(6), data_format="NLC"),
        F.batch_norm(x, *statistics(4), use_global_stats=False),
        F.batch_norm(rows, *statistics(6), data_format="NLC", use_global_stats=False),
        F.layer_norm(rows, [6], weight(6), weight(6)),
        F.layer_norm(rows, [6], None, weight(6)),
        F.layer_norm(fixed, [3, 6], weight(18), weight(18)),
        paddle.nn.GroupNorm(2, 4, weight_attr=uniform(), bias_attr=uniform())(x),
        F.instance_norm(x, weight=weight(4), bias=weight(4)),
        F.normalize(rows, axis=-1),
    )


@case(IMAGE, integers(2, low=3, high=20, dtype="int32"))
def interpolation(x, size):
    return (
        F.interpolate(x, scale_factor=2, mode="nearest"),
        F.interpolate(x, scale_factor=[1.5, 0.5], mode="nearest"),
        F.interpolate(x, size=[16, 4], mode="nearest"),
        F.interpolate(x, size=[82, 94], mode="nearest"),
        F.interpolate(x, size=[5, 14], mode="bilinear"),
        F.interpolate(x, size=[5, 14], mode="bilinear", align_mode=1),
        F.interpolate(x, size=size, mode="bilinear", align_corners=True),
        F.interpolate(x, size=[size[0], 6], mode="bilinear"),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=[13, 6], mode="bicubic"),
        F.interpolate(x, size=[1, 6], mode="bicubic"),
        F.interpolate(x, scale_factor=0.15, mode="bicubic"),
        F.interpolate(x.transpose([0, 2, 3, 1]), scale_factor=2, mode="bilinear", data_format="NHWC"),
    )


@case(ROWS, IMAGE, formats=["pdmodel"])
def old_spellings(x, image):
    resizing = {"data_layout": "NCHW", "align_corners": False, "align_mode": 1, "out_h": -1, "out_w": -1}
    return (
        legacy_op("matmul", {"X": x, "Y": x}, transpose_X=False, transpose_Y=True, alpha=0.5),
        legacy_op("mul", {"X": x, "Y": weight(6, 5)}, x_num_col_dims=2, y_num_col_dims=1),
        legacy_op("nearest_interp", {"X": image}, interp_method="nearest", scale=2.0, **resizing),
        legacy_op("bilinear_interp", {"X": image}, interp_method="bilinear", scale=1.5, **resizing),
        legacy_op("shuffle_channel", {"X": image}, group=2),
    )


@case(integers("n", "h", high=50), integers("n", "h", high=2))
def ernie(tokens, segments):
    """ERNIE's embeddings, mask, encoder and pooler, at a small width."""
    nn = paddle.nn
    ones = paddle.ones_like(tokens)
    positions = paddle.cumsum(ones, 1) - ones
    x = nn.Embedding(50, 16, padding_idx=0)(tokens) + nn.Embedding(20, 16)(positions) + nn.Embedding(2, 16)(segments)
    mask = ((tokens == 0).astype("float32") * -1e4).unsqueeze([1, 2])
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu"), 2)
    encoder.eval()
    encoded = encoder(nn.LayerNorm(16)(x), mask)
    return encoded, paddle.tanh(nn.Linear(16, 16)(encoded[:, 0]))


@case(reals("n", 4, 5, "h", "w"))
def convolution_in_3d(x):
    return (
        F.conv3d(x, weight(6, 4, 3, 3, 3), weight(6), stride=[1, 2, 2], padding=1),
        F.conv3d(x, weight(6, 2, 2, 3, 1), padding=[2, 0, 1, 3, 0, 1], dilation=[2, 1, 1], groups=2),
        F.conv3d(x, weight(3, 4, 2, 4, 3), stride=2, padding="SAME"),
        F.conv3d(x.transpose([0, 2, 3, 4, 1]), weight(5, 4, 3, 3, 3), padding=1, data_format="NDHWC"),
        F.conv3d_transpose(x, weight(4, 3, 2, 2, 2), weight(3), stride=2),
        F.conv3d_transpose(x, weight(4, 1, 3, 3, 3), stride=2, padding=1, output_padding=1, groups=2),
    )


@case(reals("n", 2, 6, "h", "w"), reals("n", 2, 4, 6, 8))
def pooling_in_3d(x, fixed):
    return (
        F.max_pool3d(x, 3, 2, 1),
        F.max_pool3d(x, [1, 3, 3], 2, ceil_mode=True),
        F.avg_pool3d(x, 3, 2, 1),
        F.avg_pool3d(x, 3, 2, 1, exclusive=False),
        F.avg_pool3d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool3d(x.transpose([0, 2, 3, 4, 1]), 2, data_format="NDHWC"),
        F.adaptive_avg_pool3d(x, 1),
        F.adaptive_avg_pool3d(x, [4, 3, 5]),
        F.adaptive_avg_pool3d(fixed, [2, 3, 2]),
        F.adaptive_max_pool3d(x, [2, 3, 5]),
        *F.max_pool3d(x, 2, return_mask=True),
    )


@case(IMAGE, reals("n", 4, 6, 8))
def unpooling(x, fixed):
    largest, positions = F.max_pool2d(fixed, 2, return_mask=True)
    return *F.max_pool2d(x, 3, 2, 1, return_mask=True), F.max_unpool2d(largest, positions, 2)


@case(reals("n", 2, 5, "h", "w"), reals("n", 3, "w"))
def interpolation_of_lines_and_volumes(volume, line):
    return (
        F.interpolate(volume, scale_factor=2, mode="trilinear", data_format="NCDHW"),
        F.interpolate(volume, size=[3, 14, 6], mode="trilinear", align_corners=True, data_format="NCDHW"),
        F.interpolate(volume, size=[7, 5, 9], mode="trilinear", align_mode=1, data_format="NCDHW"),
        F.interpolate(volume, size=[7, 5, 9], mode="nearest", data_format="NCDHW"),
        F.interpolate(line, size=[20], mode="linear", data_format="NCW"),
        F.interpolate(line, scale_factor=2, mode="linear", align_corners=True, data_format="NCW"),
    )


@case(IMAGE, reals("n", 5, "h", 2, low=-1.4, high=1.4), reals("n", 2, 3, low=-1, high=1))
def grid_sampling(x, grid, theta):
    for align_corners in False, True:
        yield F.affine_grid(theta, paddle.shape(x).astype("int32"), align_corners)
        for mode in "bilinear", "nearest":
            for padding in "zeros", "border", "reflection":
                yield F.grid_sample(x, grid, mode, padding, align_corners)


@case(IMAGE, reals("n", 36, "h", "w"), reals("n", 18, "h", "w", low=0, high=1))
def deformable_convolution(x, offsets, mask):
    convolve = paddle.vision.ops.deform_conv2d
    return (
        convolve(x, offsets, weight(6, 4, 3, 3), weight(6), padding=1, deformable_groups=2, mask=mask),
        convolve(x, offsets[:, :18, ::2, ::2], weight(6, 2, 3, 3), stride=2, padding=2, dilation=2, groups=2),
    )


@case(IMAGE, reals(6, 10, 4, 6))
def moving_pixels(x, frames):
    return (
        F.unfold(x, [3, 2], [2, 1], [1, 0, 2, 3], [1, 2]),
        F.pixel_unshuffle(frames, 2),
        F.temporal_shift(frames, 3, 0.25),
        operator("affine_channel", {"X": x, "Scale": weight(4), "Bias": weight(4)}, data_layout="NCHW"),
    )


@case(ROWS, integers("n", low=1, high=8))
def recurrent_layers(x, lengths):
    nn = paddle.nn
    layers = nn.LSTM(6, 5, 2, "bidirect"), nn.GRU(6, 5, 2), nn.SimpleRNN(6, 5), nn.SimpleRNN(6, 5, activation="relu")
    for layer in layers:
        layer.eval()
        for given in None, lengths:
            outputs, states = layer(x, sequence_length=given)
            yield outputs
            yield from states if isinstance(states, tuple) else [states]


@case(ROWS, integers("n", low=1, high=8))
def viterbi(potentials, lengths):
    for has_borders in False, True:
        yield from paddle.text.viterbi_decode(potentials, weight(6, 6, low=-3, high=3), lengths, has_borders)
