"""The packages of the optional extra `text`, which are imported only when text is handled."""

import contextlib
from collections.abc import Iterator

from ferrule._errors import UnsupportedError

INSTALL_HELP = (
    "\n help: install Ferrule with its extra, as ferrule[text], or run: pip install 'tokenizers>=1,<2' jinja2"
)


@contextlib.contextmanager
def importing(package: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(f"{purpose} needs the package {package}: {error}{INSTALL_HELP}") from error
