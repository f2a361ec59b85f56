from typing import ClassVar


class Error(Exception):
    """The base of every error that Ferrule raises. `code` is the status that the C interface returns for it."""

    code: ClassVar[int] = 6


class InputError(Error):
    """The inputs or options are wrong, bad indices included."""

    code = 1


class ModelError(Error):
    """The model is malformed."""

    code = 2


class UnsupportedError(Error):
    """The model is valid, and Ferrule cannot run it."""

    code = 3


class ResourceError(Error):
    """Memory, threads or files ran out."""

    code = 4


class Cancelled(Error):
    """The work was stopped before it finished."""

    code = 5


class InternalError(Error):
    """A fault in Ferrule."""

    code = 6


BY_CODE = {error.code: error for error in Error.__subclasses__()}

# Tracebacks and pickles should use the public names.
for _error in (Error, *BY_CODE.values()):
    _error.__module__ = "ferrule"
