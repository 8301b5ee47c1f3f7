"""Writes down every storage that torch's operators make, and when it is freed."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from headrace.device.backend import Untraceable
from headrace.device.predict.ledger import Block, Ledger
from headrace.device.predict.timeline import BACKWARD, FORWARD, OUTSIDE_LAYERS, Kind
from headrace.torch.device.scratch import with_scratch


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fake_mode: Any, phase: str) -> None:
        super().__init__()
        self.ledger, self.phase = Ledger(), phase
        self._fake_mode = fake_mode
        self._layers = [OUTSIDE_LAYERS]
        self._layer_of_node: dict[int, str] = {}
        self._blocks: dict[int, Block] = {}
        self._watchers: list[Any] = []

    def follow(self, name: str, layer: Any) -> None:
        """Put the layer's name on what it allocates. The caller removes the hooks."""

        def leave(*_: Any) -> None:
            self._layers.pop()

        if name:
            layer.register_forward_pre_hook(lambda *_: self._layers.append(name), prepend=True)
            layer.register_forward_hook(leave, always_call=True)

    def keep(self, tensor: Any, layer: str, kind: Kind) -> None:
        """Count a tensor as being there throughout the step."""
        for storage in _storages(tensor):
            block = self._blocks.get(id(storage)) or self._watch(storage, self.ledger.keep(0, layer, kind))
            block.born, block.layer, block.kind = 0, layer, kind

    def label(self, tensor: Any, layer: str, kind: Kind) -> None:
        for storage in _storages(tensor):
            if block := self._blocks.get(id(storage)):
                block.layer, block.kind = layer, kind

    def finish(self) -> Ledger:
        self._watchers.clear()
        return self.ledger

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return func(*args, **kwargs)
        is_recurrent = "_rnn" in func.name()
        if self._fake_mode and is_recurrent:
            raise Untraceable("only a recurrent layer's kernel knows how much it keeps")
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_new = func is torch.ops.aten.lift_fresh.default  # made from Python's or NumPy's numbers
        if self._fake_mode and not is_new and not all(map(self._fake_mode.is_our_fake, inputs)):
            # Fake mode would really run arithmetic on tensors from outside, and change them.
            args, kwargs = tree_map_only(torch.Tensor, self._as_fake, (args, kwargs))
            inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        call = partial(func, *args, **kwargs)
        result, scratch = with_scratch(call) if is_recurrent else (call(), 0)
        self.ledger.advance(self.phase, self._layer())
        if scratch:
            self.ledger.allocate(scratch).died = self.ledger.now
        read = {id(storage) for tensor in inputs if not is_new for storage in _storages(tensor)}
        if self.phase == FORWARD:
            for key in read & self._blocks.keys():
                self._blocks[key].last_forward_read = self.ledger.now
        for storage in (storage for leaf in tree_leaves(result) for storage in _storages(leaf)):
            if id(storage) not in self._blocks and id(storage) not in read:
                self._watch(storage, self.ledger.allocate(0))
        return result

    def _as_fake(self, tensor: Any) -> Any:
        return tensor if self._fake_mode.is_our_fake(tensor) else self._fake_mode.from_tensor(tensor)

    def _layer(self) -> str:
        if self.phase == FORWARD:  # an operator's graph node is made just before it runs
            self._layer_of_node.setdefault(torch._C._autograd._get_sequence_nr() - 1, self._layers[-1])
        elif self.phase == BACKWARD and (node := torch._C._current_autograd_node()):
            return self._layer_of_node.get(node._sequence_nr(), self.ledger.moments[-1].layer)
        return self._layers[-1]

    def _watch(self, storage: Any, block: Block) -> Block:
        key = id(storage)

        def freed(_: Any) -> None:
            block.died = max(block.born, self.ledger.now)
            del self._blocks[key]

        block.size = int(storage.nbytes())
        self._blocks[key] = block
        self._watchers.append(weakref.ref(storage, freed))
        return block


def _storages(leaf: Any) -> list[Any]:
    if not isinstance(leaf, torch.Tensor):
        return []
    if leaf.is_sparse:
        with torch.utils._python_dispatch._disable_current_modes():
            return [leaf._indices().untyped_storage(), leaf._values().untyped_storage()]
    return [leaf.untyped_storage()] if leaf.layout == torch.strided else []
