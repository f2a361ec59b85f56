"""ONNX Runtime's exceptions. What is raised is also of Ferrule's own class for its cause."""

from typing import Any

from ferrule import Error, InputError, UnsupportedError


class Fail(Exception):
    pass


class InvalidArgument(Exception):
    pass


class NoSuchFile(Exception):
    pass


class NoModel(Exception):
    pass


class EngineError(Exception):
    pass


class RuntimeException(Exception):
    pass


class InvalidProtobuf(Exception):
    pass


class ModelLoaded(Exception):
    pass


class NotImplemented(Exception):
    pass


class InvalidGraph(Exception):
    pass


class EPFail(Exception):
    pass


class ModelLoadCanceled(Exception):
    pass


class ModelRequiresCompilation(Exception):
    pass


class NotFound(Exception):
    pass


class DeviceReset(Exception):
    pass


# For each code, the classes that ONNX Runtime raises for the causes that Ferrule gives it. Which one it is depends
# there on the operator, or on whether it finds the fault while loading.
_CLASSES: dict[int, tuple[type[Exception], ...]] = {
    1: (Fail, InvalidArgument, RuntimeException),
    2: (InvalidArgument, Fail),
    3: (NoSuchFile,),
    6: (RuntimeException, Fail),
    7: (InvalidProtobuf, InvalidArgument),
    9: (NotImplemented, InvalidGraph, Fail),
    10: (InvalidGraph, Fail),
    12: (ModelLoadCanceled,),
}
_combined: dict[tuple[type[Exception], ...], type[Exception]] = {}


def failure(code: int, cause: type[Error], message: str) -> Exception:
    """The extension module calls this for each error of a session."""
    return error_of((*_CLASSES[code], cause), message)


def input_error(builtin: type[Exception], message: str) -> Exception:
    """For a mistake of the caller's that ONNX Runtime answers with one of Python's exceptions."""
    return error_of((builtin, InputError), message)


def unsupported(what: str) -> Exception:
    return error_of((Fail, NotImplemented, RuntimeError, UnsupportedError), f"Ferrule does not support {what}")


def error_of(classes: tuple[type[Exception], ...], message: str) -> Exception:
    if classes not in _combined:
        _combined[classes] = _combine(classes)
    return _combined[classes](message)


def _combine(classes: tuple[type[Exception], ...]) -> type[Exception]:
    # A worker process sends its exception to its parent as a pickle.
    def reduce(error: Exception) -> tuple[Any, ...]:
        return error_of, (classes, str(error))

    return type(classes[0].__name__, classes, {"__reduce__": reduce, "__module__": classes[0].__module__})
