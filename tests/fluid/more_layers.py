"""The layers beyond a classifier's, as expressions. `programs.py` runs each on both Paddles.

An expression sees `fluid`, the names of `fluid.layers`, the fed variables, and the helpers below.
"""

import numpy as np

ELEMENTWISE = ["add", "div", "max", "min", "mul", "pow", "sub"]
REDUCED = {"max": "image", "mean": "image", "min": "image", "prod": "image / 16 + 1", "sum": "image / 4"}
YOLO = "class_num=2, downsample_ratio=8"
YOLO_LOSS = (
    f"yolov3_loss(head(), boxes(), classes(), [9, 9, 20, 14, 30, 34], [0, 1], ignore_thresh=0.2, {YOLO}"
)
YOLO_BOX = f"yolo_box(head(), sizes(), [9, 9, 20, 14], conf_thresh=0.4, {YOLO}"

# Gradients pass through these.
TRAINED = [
    *(f"{name}(wide / 4)" for name in ("abs", "ceil", "cos", "exp", "floor", "sin", "square")),
    *(f"{name}(wide + 9)" for name in ("log", "reciprocal", "rsqrt", "sqrt")),
    *(f"elementwise_{name}(wide / 8 + 2, fc(wide, 3) / 8 + 2, act='tanh')" for name in ELEMENTWISE),
    *(f"elementwise_{name}(image + 2, fc(wide, 2) / 8 + 2, axis=0)" for name in ELEMENTWISE),
    "elementwise_add(image, create_parameter([2], 'float32'), axis=1)",
    "elementwise_max(wide, wide * 1.0 - relu(wide))",
    "elementwise_min(wide, wide * 1.0 + relu(wide))",
    *(
        f"reduce_{name}({source}{options})"
        for name, source in REDUCED.items()
        for options in ("", ", dim=1", ", dim=[0, -1]", ", dim=-1, keep_dim=True")
    ),
    "scale(wide, 0.2, 1.0, bias_after_scale=False, act='tanh')",
    "pow(wide / 8 + 2, 1.5)",
    "clip(wide, -2.0, 3.0)",
    "matmul(image, image, transpose_y=True, alpha=0.5)",
    "matmul(wide / 8, soft, transpose_x=True)",
    "matmul(reduce_mean(wide, 0), reduce_mean(soft, 0))",
    "mul(image, create_parameter([25, 2], 'float32'), x_num_col_dims=2)",
    "assign(wide)",
    "assign(fc(wide, 2), create_tensor('float32'))",
    "cast(cast(wide, 'float64'), 'float32')",
    "concat([wide, soft], axis=1)",
    "sum([wide, soft, wide])",
    "sums([wide, soft])",
    "reshape(image, (0, 10, 5), act='tanh')",
    "reshape(image, [-1, 10, 5], actual_shape=numbers([4, 10, 5], 'int32'))",
    "flatten(image)",
    "flatten(image, axis=3)",
    "transpose(image, [0, 2, 3, 1])",
    "squeeze(unsqueeze(wide, [1, 3]), [1])",
    "unsqueeze(wide, [1])",
    "split(image, [2, 3], dim=2)[1]",
    "stack([wide, wide * soft], axis=1)",
    "slice(image, [2, 3], [1, -3], [100, -1])",
    "gather(wide, numbers([2, 0, 2], 'int32'), overwrite=False)",
    "expand(image, [1, 2, 1, 2])",
    "pad(wide, [0, 0, 1, 2], 0.5)",
    *(f"pad2d(image, [1, 2, 0, 3], '{mode}', 0.5)" for mode in ("constant", "reflect", "edge")),
    "pad2d(image, [1, 0, 2, 1], data_format='NHWC')",
    "conv2d_transpose(image, 2, filter_size=3, act='tanh')",
    "conv2d_transpose(image, 2, output_size=[10, 10], filter_size=5, stride=2, padding=2)",
    "conv2d_transpose(image, 4, output_size=8, groups=2, bias_attr=False)",
    "conv2d_transpose(image, 2, filter_size=2, dilation=2, stride=2, padding='SAME')",
    "embedding(label, [3, 4])",
    "embedding(label, [3, 4], padding_idx=-1)",
    *(f"prelu(image, '{mode}')" for mode in ("all", "channel", "element")),
    "layer_norm(image, act='tanh')",
    "layer_norm(image, shift=False, begin_norm_axis=2, epsilon=0.0009)",
    "group_norm(conv2d(image, 4, 2), 2, epsilon=0.1, act='tanh')",
    "instance_norm(image, epsilon=0.0009)",
    "lrn(conv2d(image, 4, 2), n=3, k=2.0, alpha=0.5)",
    "l2_normalize(wide, 1, epsilon=0.5)",
    "adaptive_pool2d(image, [2, 3])",
    "adaptive_pool2d(image, 2, 'avg')",
    "image_resize(image, [7, 4])",
    "image_resize(image, scale=1.5, resample='NEAREST', data_format='NHWC')",
    "resize_bilinear(image, scale=1.5, align_corners=False)",
    "resize_bilinear(image, [3, 8], align_corners=False, align_mode=0)",
    "resize_nearest(image, scale=1.5, align_corners=False)",
    "reduce_mean(resize_bilinear(image, scale=numbers([1.5], 'float32'), align_corners=False), [2, 3])",
    "resize_nearest(image, [7, 4], align_corners=False)",
    "resize_nearest(image, scale=2, actual_shape=slice(shape(image), [0], [2], [4]) * 2)",
    "reduce_mean(resize_nearest(image, numbers([7, 4], 'int32')), [2, 3])",
    "reduce_mean(resize_bilinear(image, [fill_constant([1], 'int32', 7), 4]), [2, 3])",
    "softmax_with_cross_entropy(wide, label)",
    "softmax_with_cross_entropy(wide, soft, soft_label=True)",
    "sigmoid_cross_entropy_with_logits(wide, soft)",
    "sigmoid_cross_entropy_with_logits(fc(wide, 1), cast(label, 'float32'), ignore_index=2, normalize=True)",
    "log_loss(fc(wide, 1, act='sigmoid'), slice(soft, [1], [0], [1]), epsilon=0.01)",
    "mse_loss(wide / 8, soft)",
    f"{YOLO_LOSS}) / 100",
    f"{YOLO_LOSS}, gt_score=scores(), use_label_smooth=False, scale_x_y=1.2) / 100",
    "guarded('D/', wide) * guarded('G/', wide) + fc(soft, 3)",
    "fluid.nets.glu(image, dim=1)",
    "fluid.nets.simple_img_conv_pool(image, 2, 2, 2, 2, pool_type='avg', conv_padding=1, act='relu')",
    "fluid.nets.img_conv_group(image, [2, 3], 2, conv_act='relu', conv_with_batchnorm=[False, True])",
]

# These are only run, four times.
RUN = [
    *(
        f"{name}(floor(wide / 8), zeros([1], 'float32'))"
        for name in ("equal", "greater_equal", "greater_than", "less_equal", "less_than", "not_equal")
    ),
    "logical_and(wide > soft, wide < soft * 9)",
    "logical_or(wide < soft, wide > soft * 9)",
    "logical_not(wide > soft)",
    "argmax(wide)",
    "argmin(image, -1)",
    "topk(wide, 2)[0]",
    "topk(wide, 2)[1]",
    "shape(image)",
    "flatten(image, axis=0)",
    "reshape(image, [0, -1, 5])",
    "reduce_sum(wide, keep_dim=True)",
    "gather(soft, numbers([2, 0, 2], 'int64'))",
    "one_hot(label, 4)",
    "softmax_with_cross_entropy(wide, label, ignore_index=2)",  # 1.8.5 gave ignored samples a gradient
    "one_hot(label, 2, allow_out_of_range=True)",
    "label_smooth(one_hot(label, 3), epsilon=0.2)",
    "label_smooth(soft, numbers([[0.5, 0.2, 0.3]], 'float32'))",
    "softmax_with_cross_entropy(wide, label, return_softmax=True)[1]",
    "adaptive_pool2d(image, 2, require_index=True)[1]",
    "fill_constant([2, 3], 'int64', 7)",
    "fill_constant_batch_size_like(image, [2, -1], 'int32', 3, output_dim_idx=1)",
    "fill_constant_batch_size_like(label, [-1, 1], 'float32', 0.5)",
    "zeros([2], 'float32')",
    "ones([2], 'int64')",
    "zeros_like(wide)",
    "ones_like(label)",
    "create_global_var([2], 1.5, 'float32', persistable=True)",
    "create_parameter([2, 3], 'float32', name='own')",
    "increment(create_global_var([1], 1.0, 'float32', persistable=True), 2.0)",
    "autoincreased_step_counter(begin=3, step=2)",
    "switched()",
    f"{YOLO_BOX})[0]",
    f"{YOLO_BOX})[1]",
    f"{YOLO_BOX}, clip_bbox=False, scale_x_y=1.2)[0]",
]

# Each is the learning rate of a network.
SCHEDULES = [
    *(
        f"{name}_decay(0.1, 2, 0.5, staircase={staircase})"
        for name in ("exponential", "natural_exp", "inverse_time")
        for staircase in (False, True)
    ),
    "polynomial_decay(0.1, 3, 0.01, power=2.0)",
    "polynomial_decay(0.1, 2, 0.01, cycle=True)",
    "cosine_decay(0.1, 2, 4)",
    "noam_decay(64, 3, 2.0)",
    "piecewise_decay([1, 4], [0.1, 0.05, 0.01])",
    "linear_lr_warmup(0.1, 3, 0.0, 0.1)",
    "linear_lr_warmup(piecewise_decay([4], [0.1, 0.01]), 2, 0.02, 0.1)",
]

DETECTIONS = [
    f"multiclass_nms(*by_class({YOLO_BOX})), 0.3, 20, 5, background_label=-1)",
    f"multiclass_nms(*by_class({YOLO_BOX})), 0.2, 9, -1, 0.6, normalized=False, nms_eta=0.8)",
    f"multiclass_nms(*by_class({YOLO_BOX})), 2.0, 20, 5)",
]


def evaluate(expression, fluid, fed):
    layers = fluid.layers

    def numbers(values, dtype):
        variable = layers.assign(np.array(values, dtype))
        variable.stop_gradient = True
        return variable

    def switched():
        step = layers.cast(layers.autoincreased_step_counter(), "float32")
        out = layers.create_global_var([1], 0.0, "float32", persistable=True)
        with layers.Switch() as switch:
            for bound in (2, 3):
                with switch.case(step < layers.fill_constant([1], "float32", bound)):
                    layers.assign(step * bound, out)
            with switch.default():
                layers.assign(step * -1, out)
        return out

    def guarded(prefix, x):
        with fluid.unique_name.guard(prefix):
            return layers.fc(x, 3)

    helpers = {
        "guarded": guarded,
        "numbers": numbers,
        "switched": switched,
        "head": lambda: layers.conv2d(fed["image"], 2 * 7, 1),
        "boxes": lambda: numbers([[[0.3, 0.5, 0.2, 0.3], [0.7, 0.3, 0.5, 0.4], [0] * 4]] * 4, "float32"),
        "classes": lambda: numbers([[1, 0, 0]] * 4, "int32"),
        "scores": lambda: numbers([[0.4, 0.9, 0]] * 4, "float32"),
        "sizes": lambda: numbers([[40, 60]] * 4, "int32"),
        "by_class": lambda found: (found[0], layers.transpose(found[1], [0, 2, 1])),
    }
    return eval(expression, {**vars(layers), **fed, **helpers, "fluid": fluid})
