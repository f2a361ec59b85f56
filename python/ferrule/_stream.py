import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ferrule import _core
from ferrule._errors import InputError

if TYPE_CHECKING:
    from ferrule._model import Model

_LONGEST = 2**63 - 1


class Stream:
    """A series of runs with state between them, as `Model.stream` returns it. It serves one thread at a time."""

    def __init__(self, model: "Model", native: _core.Stream) -> None:
        self._model = model
        self._native = native

    def run(
        self, inputs: Mapping[str, Any], *, timeout: float | None = None, cancel: _core.CancelToken | None = None
    ) -> dict[str, Any]:
        """As `Model.run`, without the inputs and outputs that are carried. A run that fails changes nothing.

        A state starts as its initializer, as zeros, or empty if it grows. One among `inputs` replaces the stream's own.
        """
        return self._native.run(self._model._native, *self._model._run_arguments(inputs, timeout, cancel))

    @property
    def carry(self) -> dict[str, str]:
        """The name of each output that stays inside, with that of the input that it feeds."""
        return self._native.carry()

    @property
    def length(self) -> int:
        """The number of positions that its caches hold. It is 0 if no state grows."""
        return self._native.length()

    @property
    def state(self) -> dict[str, Any]:
        """A copy of each state, by the name of its input. It is empty before the first run."""
        return self._native.state()

    def rewind(self, length: int) -> None:
        """Forgets the positions from `length` on. A state that is overwritten cannot go back, and raises InputError."""
        if not hasattr(length, "__index__") or abs(operator.index(length)) > _LONGEST:
            raise InputError(f"the stream cannot be rewound to {length!r}, which is no length")
        self._native.rewind(operator.index(length))

    def reset(self) -> None:
        """Forgets all state and frees its memory."""
        self._native.rewind(0)

    def copy(self) -> "Stream":
        """A stream with the same state, which goes its own way from there."""
        return Stream(self._model, self._native.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.copy()

    def __repr__(self) -> str:
        return f"<ferrule.Stream of {len(self.carry)} states, length {self.length}>"
