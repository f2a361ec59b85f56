"""The packages of the optional extra `text`, which are imported only when text is handled."""

import contextlib
from collections.abc import Iterator

from ferrule._errors import UnsupportedError


@contextlib.contextmanager
def importing(package: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs the package {package}: {error}\n help: pip install 'ferrule[text]'"
        ) from error
