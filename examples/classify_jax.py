"""Train a small classifier with JAX: python examples/classify_jax.py [LIST_OR_FOLDER]"""

from typing import Any

import jax
from jax.example_libraries import optimizers, stax
from shapes import BATCH, SIDE, report, task_from_arguments

import headrace as hr

with task_from_arguments() as task:
    layers = []
    for channels in (16, 32, 64):
        layers += [stax.Conv(channels, (3, 3), strides=(2, 2), padding="SAME"), stax.Relu]
    initialise, forward = stax.serial(
        *layers, stax.Flatten, stax.Dense(max(task.classes, 2)), stax.LogSoftmax
    )
    start, update, weights_of = optimizers.adam(2e-3)
    state = start(initialise(jax.random.key(0), (BATCH, SIDE, SIDE, 3))[1])

    def predict(weights: Any, images: jax.Array) -> jax.Array:
        return forward(weights, images.transpose(0, 2, 3, 1))

    @jax.jit
    def train_step(number: int, state: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
        def loss_of(weights: Any) -> jax.Array:
            return -jax.numpy.take_along_axis(predict(weights, images), labels[:, None], 1).mean()

        loss, gradients = jax.value_and_grad(loss_of)(weights_of(state))
        return update(number, gradients, state), loss

    with hr.Loader(task.train, memory=task.memory, to="jax") as loader:
        for epoch in range(task.epochs):
            for number, batch in enumerate(loader, epoch * len(loader)):
                state, loss = train_step(number, state, batch["image"], batch["label"])
            print(f"epoch {epoch}: loss {loss:.3f}")

    hits: list[bool] = []
    with hr.Loader(task.test, memory=task.memory, to="jax") as held_out:
        for batch in held_out:
            hits += (predict(weights_of(state), batch["image"]).argmax(1) == batch["label"]).tolist()
    report(task, loader, hits)
