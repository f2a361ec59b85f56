"""A loaded decoder, and the inputs that each exporter's models want."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ferrule._errors import InputError, UnsupportedError
from ferrule._model import Model, load
from ferrule._stream import Stream
from ferrule._text.folder import Folder

Integers = NDArray[np.int64]
Logits = NDArray[np.float32]


class Decoder:
    def __init__(self, folder: Folder, options: dict[str, Any]) -> None:
        self.context_length = folder.context_length
        self._ids, self._mask, self._positions, self._logits = (
            folder.port_names.get(role, role) for role in ("input_ids", "attention_mask", "position_ids", "logits")
        )
        self.model = self._load(folder, options)
        self._inputs = {port.name: port for port in self.model.inputs}
        try:
            self._states = set(self.model.stream().carry.values())
        except InputError:
            raise UnsupportedError(
                f'"{folder.model_file}" has no KV cache'
                "\n help: export a decoder with optimum's --task text-generation-with-past"
            ) from None

        # Some of the Hub's models ask how many positions' logits to compute.
        self._constants = {name: np.array(1) for name in self._inputs.keys() & {"num_logits_to_keep"}}
        known = {self._ids, self._mask, self._positions, "use_cache_branch", *self._constants, *self._states}
        if unknown := [name for name in self._inputs if name not in known]:
            raise UnsupportedError(
                f'"{folder.model_file}" has inputs that TextGenerator cannot supply: {", ".join(unknown)}'
                "\n help: run it with ferrule.load and Model.stream"
            )
        shape = next((port.shape for port in self.model.outputs if port.name == self._logits), None)
        self.vocabulary_size = shape[-1] if shape and isinstance(shape[-1], int) else None

    def _load(self, folder: Folder, options: dict[str, Any]) -> Model:
        try:
            return load(folder.model_file, **{"last_position": [self._logits], **options})
        except InputError as error:
            if "last_position" in options or "last_position:" not in str(error):
                raise
            raise UnsupportedError(
                f'"{folder.model_file}" is not a text decoder, as it has no output "{self._logits}" for each position'
            ) from error

    def run(self, stream: Stream, ids: Integers, mask: Integers, positions: Integers, state: dict[str, Any]) -> Logits:
        """Returns the logits of each row's last position. `state`, unless it is empty, replaces the stream's."""
        inputs = {self._ids: ids, **self._constants, **state}
        if self._mask in self._inputs:
            inputs[self._mask] = mask
        if self._positions in self._inputs:
            inputs[self._positions] = positions
        return np.asarray(stream.run(inputs)[self._logits][:, -1], np.float32)

    def can_batch(self, lengths: Sequence[int]) -> bool:
        """Whether prompts of these lengths can share one stream, with caches of [batch, heads, positions, features]."""
        for name in self._states:
            shape = self._inputs[name].shape
            if shape is None or len(shape) != 4 or isinstance(shape[0], int) or isinstance(shape[2], int):
                return False
        return len(set(lengths)) == 1 or self.padded_side is not None

    @functools.cached_property
    def padded_side(self) -> Literal["left", "right"] | None:
        """Where a row that is shorter than the batch has its pads. None if the model cannot be told of pads."""
        # The report does not show which attention lies inside a merged decoder's branches.
        if self._mask not in self._inputs or "use_cache_branch" in self._inputs:
            return None
        # GroupQueryAttention sees only the mask's sum. The folder's kind does not tell, as any export may use it.
        if any(node["op"].endswith("GroupQueryAttention") for node in self.model.report()["nodes"]):
            return "right"
        return "left" if self._positions in self._inputs else None
