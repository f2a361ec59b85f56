"""What goes into a model and comes out of it."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
