"""One face for Paddle and torch, so that each test is written once."""

import importlib

import numpy as np
import pytest

import headrace as hr

each_framework = pytest.mark.parametrize("name", ["paddle", "torch"])


class Kit:
    def __init__(self, name):
        self.name, self.is_torch = name, name == "torch"
        self.lib = importlib.import_module(name)
        self.nn = self.lib.nn
        self.Layer = self.nn.Module if self.is_torch else self.nn.Layer
        self.BatchNorm = self.nn.BatchNorm1d if self.is_torch else self.nn.BatchNorm1D
        self.cross_entropy = self.nn.functional.cross_entropy

    def seed(self, seed=0):
        (self.lib.manual_seed if self.is_torch else self.lib.seed)(seed)

    def tensor(self, array):
        return (self.lib.tensor if self.is_torch else self.lib.to_tensor)(array)

    def mlp(self, *between, width=16, depth=1):
        self.seed()
        hidden = [self.nn.Sequential(self.nn.Linear(width, width), self.nn.Tanh()) for _ in range(depth - 1)]
        return self.nn.Sequential(
            self.nn.Linear(8, width), *between, self.nn.Tanh(), *hidden, self.nn.Linear(width, 4)
        )

    def optimizer(self, model, kind="momentum", rate=0.1):
        parameters = list(model.parameters())
        if self.is_torch:
            if kind == "adam":
                return self.lib.optim.Adam(parameters, rate)
            return self.lib.optim.SGD(parameters, rate, momentum=0.9 * (kind == "momentum"))
        optimizer = {"adam": "Adam", "momentum": "Momentum", "sgd": "SGD"}[kind]
        return getattr(self.lib.optimizer, optimizer)(rate, parameters=parameters)

    def batch(self, size, *positions, seed=0):
        rng = np.random.default_rng(seed)
        x, y = (
            rng.normal(size=(size, *positions, 8)).astype(np.float32),
            rng.integers(4, size=(size, *positions)),
        )
        return {"x": self.tensor(x), "y": self.tensor(y)}

    def loss_fn(self, model, batch):
        return self.cross_entropy(model(batch["x"]).reshape([-1, 4]), batch["y"].reshape([-1]))

    def exhaust(self):
        """A real failure of the framework's allocator: no address space holds this."""
        self.lib.empty([1 << 55])

    def plain_step(self, model, loss_fn, batch, optimizer):
        loss = loss_fn(model, batch)
        loss.backward()
        optimizer.step()
        self.clear_gradients(optimizer)
        return float(loss.detach())

    def clear_gradients(self, optimizer):
        (optimizer.zero_grad if self.is_torch else optimizer.clear_grad)()

    def load(self, model, state):
        (model.load_state_dict if self.is_torch else model.set_state_dict)(state)

    def state(self, model):
        return {key: np.array(value.detach().cpu().numpy()) for key, value in model.state_dict().items()}

    def difference(self, model, other):
        ours, theirs = self.state(model), other if isinstance(other, dict) else self.state(other)
        return max(float(np.abs(ours[key] - theirs[key]).max()) for key in ours)


def tight(kit, most, loss_fn=None, phase="forward", sizes=None):
    """A loss function that runs out above `most` samples, after it has changed what it can."""

    def limited(model, batch):
        count = len(batch["x"])
        if sizes is not None:
            sizes.append(count)
        is_too_large = count > (most() if callable(most) else most)
        if is_too_large and phase == "backward":  # later layers have their gradients by then

            def fail_later(layer, inputs, output):
                output.register_hook(lambda _: kit.exhaust())

            register = model[0].register_forward_hook if kit.is_torch else model[0].register_forward_post_hook
            hook = register(fail_later)
            loss = (loss_fn or kit.loss_fn)(model, batch)
            hook.remove()
            return loss
        loss = (loss_fn or kit.loss_fn)(model, batch)
        if is_too_large:
            kit.exhaust()
        return loss

    return limited


def step_for(kit, model, loss_fn=None, **options):
    return hr.device.Step(model, loss_fn or kit.loss_fn, kit.optimizer(model), **options)
