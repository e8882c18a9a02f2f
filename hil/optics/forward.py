"""The forward pass of K settings on N inputs, doing once what the settings share.

Without noise, a setting changes nothing before its first changed layer, and one that moves a
single block or bias changes only a few of that layer's outputs. With noise every reading is its
own, and all of it is computed. Work is cut into pieces that fit a CPU's cache.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from hil.chip import Indices, Settings, Singles
from hil.layout import Layout, Stage
from hil.optics.layers import Weights, activate, contract, dense
from hil.optics.programming import BlockSource, Programme

Readout = Callable[[Stage, Sequence[Tensor], Tensor, int], Tensor]
"""An optical layer as its detectors read it: (stage, cores, signal, G) ↦ (G, outputs, N).

The cores and the signal may have 1 on their first axis; each of the G readings is its own.
"""

_PIECE_VALUES = {"cpu": 1 << 18, "cuda": 1 << 26}
_BATCH_WEIGHTS = 1 << 22
_QUEUED_PIECES = 256


@dataclass(frozen=True)
class _Batch:
    """Settings that change the same layer first, and as many of its outputs."""

    settings: Indices
    first: int
    outputs: Tensor | None
    """(G, R): the only outputs that each setting changes, or None if it may change any."""
    weights: list[Weights]


@torch.inference_mode()
def forward(
    layout: Layout,
    settings: Settings,
    inputs: Singles,
    source: BlockSource,
    readouts: Callable[[int], Readout] | None = None,
    device: str = "cpu",
    workers: Executor | None = None,
) -> Singles:
    """(K, N, outputs): the network under each setting, for `inputs` (N, inputs).

    `readouts` is given the number of each piece of the work, so that noise can be the same
    however many `workers` share the pieces.
    """
    programme = Programme(layout, settings, source, device)
    stages = layout.stages
    width = max(max(s.layer.outputs, s.layer.widest // 128) for s in stages)
    piece = max(_PIECE_VALUES[torch.device(device).type] // width, 64)
    parts = -(-len(inputs) // piece)
    signals = torch.tensor(inputs.T, device=device).contiguous()[None].tensor_split(parts, dim=-1)
    result = signals[0].new_empty(len(settings), layout.network.outputs, len(inputs))
    places = result.tensor_split(parts, dim=-1)
    shared = _Shared(programme)

    @torch.inference_mode()
    def work(number: int, batch: _Batch, group: slice, part: int) -> None:
        readout = readouts(number) if readouts else None
        outputs = shared.run(batch, group, part, signals[part], readout)
        places[part][torch.from_numpy(batch.settings[group])] = outputs

    def pieces() -> Iterator[tuple[_Batch, slice, int]]:
        for batch in _batches(programme, shortcuts=readouts is None, device=device):
            most = max(piece // signals[0].shape[-1], 1)
            if batch.outputs is not None and batch.first >= len(stages) - 2:
                most *= max(width // batch.outputs.shape[1], 1)  # Nothing wide is computed.
            for part, start in product(range(parts), range(0, len(batch.settings), most)):
                yield batch, slice(start, start + most), part

    pending: deque[Future[None]] = deque()
    for number, arguments in enumerate(pieces()):
        if workers is None:
            work(number, *arguments)
            continue
        pending.append(workers.submit(work, number, *arguments))
        if len(pending) > _QUEUED_PIECES:
            pending.popleft().result()
    for future in pending:
        future.result()
    return result.mT.contiguous().cpu().numpy()


class _Shared:
    """Runs pieces of a request, keeping the base setting's signals for those that can use them."""

    _KEPT_PARTS = 64

    def __init__(self, programme: Programme) -> None:
        self._programme = programme
        self._layers = programme.layout.network.layers
        self._signals: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        self._matrices: dict[int, Tensor] = {}

    def _base(self, part: int, signal: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each layer's input (then the network's output), and each layer's W x."""
        if kept := self._signals.get(part):
            return kept
        entering, detected = [signal], []
        for layer, weights in zip(self._layers, self._programme.base, strict=True):
            detected.append(contract(layer, weights.cores, entering[-1]))
            entering.append(activate(layer.activation, detected[-1], weights.biases))
        if len(self._signals) >= self._KEPT_PARTS:
            self._signals.popitem()
        self._signals[part] = entering, detected
        return entering, detected

    def _columns(self, number: int, which: Tensor) -> Tensor:
        """(G, outputs, R): the columns `which` (G, R) of a layer's matrix at the base setting."""
        if number not in self._matrices:
            matrix = dense(self._layers[number], self._programme.base[number].cores)
            self._matrices[number] = matrix[0].T.contiguous()
        return self._matrices[number][which].mT

    def run(
        self, batch: _Batch, group: slice, part: int, signal: Tensor, readout: Readout | None
    ) -> Tensor:
        """(G, outputs, N) for one group of a batch's settings and one part of the inputs."""
        count = len(batch.settings[group])
        first = batch.first
        if batch.outputs is not None:
            signal, first = self._few_outputs(batch, group, *self._base(part, signal))
        elif first:
            signal = self._base(part, signal)[0][first]
        for number in range(first, len(self._layers)):
            layer, weights = self._layers[number], batch.weights[number][group]
            if readout and layer.optical:
                stage = self._programme.layout.stages[number]
                signal = readout(stage, weights.cores, signal, count)
            else:
                signal = contract(layer, weights.cores, signal)
            signal = activate(layer.activation, signal, weights.biases)
        return signal.expand(count, -1, -1)

    def _few_outputs(
        self, batch: _Batch, group: slice, entering: list[Tensor], detected: list[Tensor]
    ) -> tuple[Tensor, int]:
        """Carry a change of a few outputs through the next layer, as a low-rank update."""
        assert batch.outputs is not None
        number, outputs = batch.first, batch.outputs[group]
        weights = batch.weights[number][group]

        def rows(tensor: Tensor) -> Tensor:
            return torch.take_along_dim(tensor, outputs[..., None], dim=1)

        if batch.weights[number].cores[0] is self._programme.base[number].cores[0]:
            signal = detected[number][0][outputs]
        else:
            signal = rows(weights.cores[0][:, 0]) @ entering[number][0]
        signal = activate(self._layers[number].activation, signal, rows(weights.biases))
        after = number + 1
        if after == len(self._layers):
            where = outputs[..., None].expand_as(signal)
            return entering[after].repeat(len(outputs), 1, 1).scatter_(1, where, signal), after
        change = signal - entering[after][0][outputs]
        signal = torch.baddbmm(detected[after], self._columns(after, outputs), change)
        biases = self._programme.base[after].biases
        return activate(self._layers[after].activation, signal, biases), after + 1


def _batches(programme: Programme, shortcuts: bool, device: str) -> Iterator[_Batch]:
    """Sort the settings into batches that can take the same shortcut."""
    layout, changed = programme.layout, programme.changed
    stages = layout.stages
    tensors = np.array([tensor.start for tensor in layout.tensors])
    firsts = changed.argmax(axis=1)
    counts = changed.sum(axis=1)
    numbers = np.searchsorted([stage.biases.stop for stage in stages], firsts, side="right")
    kinds: dict[tuple[int, int, int], list[tuple[int, range]]] = defaultdict(list)
    for k, tensor in enumerate(np.searchsorted(tensors, firsts, side="right").tolist()):
        number, few = int(numbers[k]), range(0)
        if not shortcuts:
            number = 0
        elif counts[k] == 0:
            number = len(stages)
        elif counts[k] == 1:
            few = _outputs_moved(stages[number], int(firsts[k]))
        kinds[number, len(few), tensor if counts[k] == 1 else -1].append((k, few))
    size = max(_BATCH_WEIGHTS // layout.network.weights, 1)
    for (first, few_count, _), members in kinds.items():
        for start in range(0, len(members), size):
            which, moved = zip(*members[start : start + size], strict=True)
            settings = np.array(which)
            outputs = torch.tensor(np.array(moved), device=device) if few_count else None
            weights = [programme.weights(number, settings) for number in range(len(stages))]
            yield _Batch(settings, first, outputs, weights)


def _outputs_moved(stage: Stage, parameter: int) -> range:
    """The few outputs of a layer that one of its parameters can change; empty if it is all."""
    layer = stage.layer
    if parameter >= stage.biases.start:
        row, rows = parameter - stage.biases.start, 1
    elif not layer.optical:
        row, rows = (parameter - stage.weights.start) // layer.inputs, 1
    elif layer.tt is None:
        core = stage.cores[0]
        block = (parameter - core.start) // core.block.phases
        row, rows = block // core.grid[1] * core.tile[0], core.tile[0]
    else:
        return range(0)
    return range(row, min(row + rows, layer.outputs))
