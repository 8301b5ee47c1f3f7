"""Small 1.x programs that cover every layer and optimiser, and a way to run each from fixed weights.

The tests run them on headrace. `python -m fluid.programs`, in `tests`, writes what they are compared with:
`paddle_1_8_5.npz`, and what is saved in `paddle_1_8_5_model` and `paddle_1_8_5_checkpoint`. That needs
Python 3.7, with `pip install paddlepaddle==1.8.5 'protobuf<3.21' 'opencv-python<4.3'`.
"""

import zlib
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from fluid import more_layers

REFERENCE = Path(__file__).with_name("paddle_1_8_5.npz")
OLD_MODEL = Path(__file__).with_name("paddle_1_8_5_model")
OLD_CHECKPOINT = Path(__file__).with_name("paddle_1_8_5_checkpoint")

ACTIVATIONS = {
    "brelu": {"t_min": -1.0, "t_max": 2.0},
    "elu": {"alpha": 0.3},
    "gelu": {"approximate": True},
    "hard_sigmoid": {"slope": 0.3, "offset": 0.4},
    "hard_swish": {"threshold": 5.0, "scale": 5.0, "offset": 2.0},
    "leaky_relu": {"alpha": 0.3},
    "logsigmoid": {},
    "relu": {},
    "relu6": {"threshold": 2.0},
    "sigmoid": {},
    "softmax": {"axis": 0},
    "softplus": {},
    "softsign": {},
    "swish": {},
    "tanh": {},
}
ON_IMAGES = [
    ("fc", {"size": 3}),
    ("fc", {"size": 3, "num_flatten_dims": 3, "bias_attr": False, "act": "softmax"}),
    ("conv2d", {"num_filters": 2, "filter_size": 3, "act": "relu"}),
    ("conv2d", {"num_filters": 4, "filter_size": (3, 2), "stride": 2, "padding": "SAME", "groups": 2}),
    ("conv2d", {"num_filters": 2, "filter_size": 2, "padding": [1, 0, 2, 1], "dilation": 2}),
    ("conv2d", {"num_filters": 2, "filter_size": 3, "groups": 2, "use_cudnn": False, "bias_attr": False}),
    ("conv2d", {"num_filters": 2, "filter_size": 2, "padding": 1, "data_format": "NHWC"}),
    ("pool2d", {"pool_size": 2}),
    ("pool2d", {"pool_size": 2, "pool_stride": 2, "ceil_mode": True}),
    ("pool2d", {"pool_size": 2, "pool_stride": 2, "ceil_mode": True, "pool_type": "avg"}),
    ("pool2d", {"pool_size": 3, "pool_stride": 2, "pool_padding": 1, "pool_type": "avg"}),
    ("pool2d", {"pool_size": 3, "pool_stride": 2, "pool_padding": 1, "pool_type": "avg", "exclusive": False}),
    ("pool2d", {"pool_size": 2, "pool_stride": 2, "ceil_mode": True, "pool_type": "avg", "exclusive": False}),
    ("pool2d", {"pool_size": [3, 2], "pool_stride": 2, "pool_padding": "same"}),
    ("pool2d", {"pool_size": 2, "pool_padding": [[0, 0], [1, 0], [0, 1], [0, 0]], "data_format": "NHWC"}),
    (
        "pool2d",
        {
            "pool_size": [2, 4],
            "pool_stride": 2,
            "pool_padding": "SAME",
            "pool_type": "avg",
            "exclusive": False,
        },
    ),
    ("pool2d", {"pool_size": 2, "pool_padding": "SAME", "pool_type": "avg", "data_format": "NHWC"}),
    ("pool2d", {"global_pooling": True, "pool_type": "avg"}),
    ("batch_norm", {"act": "relu"}),
    ("batch_norm", {"momentum": 0.5, "epsilon": 0.001, "data_layout": "NHWC"}),
    ("batch_norm", {"use_global_stats": True}),
    ("dropout", {"dropout_prob": 0.0}),
    ("dropout", {"dropout_prob": 1.0}),
]
# Epsilons are large, so that it shows where each is added.
OPTIMISERS = [
    ("SGD", {}),
    ("Momentum", {"momentum": 0.9}),
    ("Momentum", {"momentum": 0.8, "use_nesterov": True}),
    ("Adam", {}),
    ("Adam", {"beta1": 0.7, "beta2": 0.9, "epsilon": 0.01}),
    ("Adamax", {}),
    ("Adamax", {"beta1": 0.7, "beta2": 0.9, "epsilon": 0.01}),
    ("Adagrad", {}),
    ("Adagrad", {"epsilon": 0.01, "initial_accumulator_value": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"epsilon": 0.01, "rho": 0.8}),
    ("RMSProp", {}),
    ("RMSProp", {"rho": 0.8, "epsilon": 0.01, "momentum": 0.5, "centered": True}),
]


def values(name, shape):
    """The same numbers for the same name, in any NumPy."""
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("float32")


FEED = {
    "image": values("image", (4, 2, 5, 5)),
    "wide": 8 * values("wide", (4, 3)),
    "label": np.array([[0], [2], [1], [2]], "int64"),
    "soft": np.full((4, 3), 1 / 3, "float32") + np.array([0.2, -0.2, 0], "float32"),
}


def classifier(fluid, fed):
    layers = fluid.layers
    hidden = layers.batch_norm(layers.conv2d(fed["image"], 3, 2, bias_attr=False), act="relu")
    return layers.fc(layers.pool2d(hidden, 2, pool_stride=2), 3, act="softmax")


def _layer(name, source, **options):
    return lambda fluid, fed: getattr(fluid.layers, name)(fed[source], **options)


def _of_probabilities(name, target, **options):
    return lambda fluid, fed: getattr(fluid.layers, name)(classifier(fluid, fed), fed[target], **options)


def _with_attributes(fluid, fed):
    own = fluid.ParamAttr(name="own", learning_rate=0.5, regularizer=fluid.regularizer.L1Decay(0.05))
    hidden = fluid.layers.fc(fed["wide"], 4, param_attr=own, bias_attr=fluid.ParamAttr(trainable=False))
    return fluid.layers.fc([fluid.layers.tanh(hidden), fed["soft"]], 2)


def _optimiser(name, options):
    def make(fluid):
        decay = fluid.regularizer.L2DecayRegularizer(regularization_coeff=0.1)
        return getattr(fluid.optimizer, name + "Optimizer")(
            learning_rate=0.05, regularization=decay, **options
        )

    return make


def _title(name, options):
    return name + "(" + ",".join(f"{key}={value}" for key, value in options.items()).replace(" ", "") + ")"


def _programs():
    """Each is a network and an optimiser, or None for one that is only run."""
    sgd = _optimiser("SGD", {})
    for name, options in ACTIVATIONS.items():
        yield _title("fc", {"act": name}), _layer("fc", "wide", size=3, act=name), sgd
        yield _title(name, {}), _layer(name, "wide"), sgd
        yield _title(name, options), _layer(name, "wide", **options), sgd
    for name, options in ON_IMAGES:
        yield _title(name, options), _layer(name, "image", **options), sgd
    for kind in ("downgrade_in_infer", "upscale_in_train"):
        options = {"dropout_prob": 0.25, "is_test": True, "dropout_implementation": kind}
        yield _title("dropout", options), _layer("dropout", "wide", **options), None
    for name, target, options in [
        ("cross_entropy", "label", {}),
        ("cross_entropy", "label", {"ignore_index": 2}),
        ("cross_entropy", "soft", {"soft_label": True}),
        ("square_error_cost", "soft", {}),
        ("elementwise_add", "soft", {"act": "tanh"}),
    ]:
        yield _title(name, options), _of_probabilities(name, target, **options), sgd
    for k in (1, 2):
        yield _title("accuracy", {"k": k}), _of_probabilities("accuracy", "label", k=k), None
    yield "mean()", _layer("mean", "image"), sgd
    yield (
        "elementwise_add(axis=0)",
        lambda fluid, fed: fluid.layers.elementwise_add(
            fed["image"], fluid.layers.fc(fed["wide"], 2), axis=0
        ),
        sgd,
    )
    yield (
        "arithmetic",
        lambda fluid, fed: 2 * fed["wide"] - fed["soft"] / 3 + fluid.layers.mean(fed["wide"]),
        sgd,
    )
    for name, options in OPTIMISERS:
        yield _title(name, options), _with_attributes, _optimiser(name, options)
    for expressions, optimiser in ((more_layers.TRAINED, sgd), (more_layers.RUN, None)):
        for expression in expressions:
            yield expression, partial(more_layers.evaluate, expression), optimiser


PROGRAMS = {title: (network, optimiser) for title, network, optimiser in _programs()}


@contextmanager
def _fresh(fluid):
    """New programs and a new scope, with the fed variables."""
    programs = fluid.Program(), fluid.Program()
    with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), fluid.program_guard(*programs):
        yield {
            name: fluid.layers.data(
                name, array.shape[1:], dtype=array.dtype, stop_gradient=name in ("label", "soft")
            )
            for name, array in FEED.items()
        }


def _started(fluid):
    """An executor, and the weights, which are now fixed."""
    executor, block = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program().global_block()
    executor.run(fluid.default_startup_program())
    weights = []
    for weight in sorted(block.all_parameters(), key=lambda weight: weight.name):
        is_variance = weight.name.endswith(".w_2") and weight.name.startswith("batch_norm")
        weights.append(fluid.global_scope().find_var(weight.name).get_tensor())
        weights[-1].set(values(weight.name, weight.shape) / 2 + is_variance, fluid.CPUPlace())
    return executor, weights


def run(fluid, network, optimiser, save_to=None):
    """Outputs, losses and input gradients of three steps, then the test program's output and the weights."""
    with _fresh(fluid) as fed:
        layers, main = fluid.layers, fluid.default_main_program()
        output = network(fluid, fed)
        fetched, test = [output], main.clone(for_test=True)
        if optimiser:
            # Through a layer with weights, so that each element gets a gradient of its own.
            loss = layers.mean(layers.tanh(layers.fc(output, 1) if len(output.shape) > 1 else output))
            optimiser(fluid).minimize(loss)
            fetched += [loss, *filter(main.global_block().has_var, ("image@GRAD", "wide@GRAD"))]
        executor, weights = _started(fluid)
        results = [array for _ in range(3) for array in executor.run(main, FEED, fetched)]
        results += executor.run(test, FEED, [output])
        if save_to:
            fluid.io.save_inference_model(
                str(save_to), ["image"], [output], executor, main, params_filename="weights"
            )
        return results + [np.array(weight) for weight in weights]


def _loss(fluid, fed):
    return fluid.layers.mean(fluid.layers.cross_entropy(classifier(fluid, fed), fed["label"]))


def run_schedule(fluid, expression):
    """The rates and losses of six steps, between which a test program runs."""
    with _fresh(fluid) as fed:
        loss, rate = _loss(fluid, fed), more_layers.evaluate(expression, fluid, fed)
        fluid.optimizer.SGD(rate).minimize(loss)
        test, (executor, _) = fluid.default_main_program().clone(for_test=True), _started(fluid)
        steps = [(None, FEED, [rate, loss]), (test, FEED, [loss])] * 6
        return [array for step in steps for array in executor.run(*step)]


def run_detection(fluid, expression):
    """The rows, and the offsets of each image's."""
    with _fresh(fluid) as fed:
        kept = more_layers.evaluate(expression, fluid, fed)
        (found,) = _started(fluid)[0].run(feed=FEED, fetch_list=[kept], return_numpy=False)
        return [np.array(found), np.array(found.lod())]


def run_from_checkpoint(fluid, name, folder, filename=None, save=False):
    """The losses of the three steps after a checkpoint, which is first made by two steps if `save`."""
    with _fresh(fluid) as fed:
        loss, options = _loss(fluid, fed), dict(OPTIMISERS)[name]
        rate = fluid.layers.exponential_decay(0.1, 1, 0.5) if name == "Momentum" else 0.1
        getattr(fluid.optimizer, name)(rate, **options).minimize(loss)
        executor, _ = _started(fluid)
        if save:
            for _ in range(2):
                executor.run(feed=FEED)
            fluid.io.save_persistables(executor, str(folder), filename=filename)
        else:
            fluid.io.load_persistables(executor, str(folder), filename=filename)
        return [executor.run(feed=FEED, fetch_list=[loss])[0] for _ in range(3)]


def checkpoint_file(name):
    """One optimiser's checkpoint has a file for each variable, and the others' have one for all."""
    return None if name == "Adam" else name


def flattened(results):
    """One array for a program: each result's shape, then its values."""
    return np.concatenate(
        [part for each in results for part in ([each.ndim], each.shape, each.ravel())]
    ).astype("float32")


if __name__ == "__main__":
    import paddle
    from paddle import fluid
    from paddle.fluid.proto import framework_pb2

    assert paddle.__version__ == "1.8.5"
    reference = {title: flattened(run(fluid, *program)) for title, program in PROGRAMS.items()}
    reference["saved model"] = run(fluid, classifier, None, save_to=OLD_MODEL)[3]
    reference.update((each, flattened(run_schedule(fluid, each))) for each in more_layers.SCHEDULES)
    reference.update((each, flattened(run_detection(fluid, each))) for each in more_layers.DETECTIONS)
    for name in dict(OPTIMISERS):
        losses = run_from_checkpoint(fluid, name, OLD_CHECKPOINT, checkpoint_file(name), save=True)
        reference[f"resumed {name}"] = flattened(losses)
    np.savez_compressed(REFERENCE, **reference)
    # Each operator carries the Python stack that made it, with the paths of the machine.
    model = framework_pb2.ProgramDesc.FromString((OLD_MODEL / "__model__").read_bytes())
    for attribute in (attribute for op in model.blocks[0].ops for attribute in op.attrs):
        if attribute.name == "op_callstack":
            attribute.strings[:] = [""]
    (OLD_MODEL / "__model__").write_bytes(model.SerializeToString())
