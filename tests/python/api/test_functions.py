"""The registry of packed functions, from Python."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import ferrule

NAME = "test.function"


@pytest.fixture
def packed():
    def register(function):
        ferrule.register_func(NAME, function, override=True)
        return ferrule.get_func(NAME)

    yield register
    ferrule.remove_func(NAME)


@pytest.mark.parametrize("value", [None, True, -(2**63), 0.5, "é\0\udcff", [1, ["a", None]], {"opaque": 1}])
def test_values_make_the_round_trip(packed, value):
    result = packed(lambda x: x)(value)
    assert result == value
    assert type(result) is type(value)


def test_arrays_are_shared_and_functions_stay_callable(packed):
    array = np.arange(3.0)
    assert np.shares_memory(packed(lambda x: x)(array), array)
    assert packed(lambda f, x: f(x))(lambda x: x + 1, np.int32(2)) == 3


def test_values_that_do_not_fit_are_refused(packed):
    cycle = []
    cycle.append(cycle)
    for value in (2**64, cycle):
        with pytest.raises(ferrule.InputError):
            packed(lambda x: x)(value)


def test_an_exception_comes_back_as_it_was_raised(packed):
    with pytest.raises(ZeroDivisionError):
        packed(lambda: 1 / 0)()


def test_a_name_is_taken_until_it_is_overridden_or_removed(packed):
    first = packed(lambda: 1)
    with pytest.raises(ferrule.InputError, match="already registered"):
        ferrule.register_func(NAME, lambda: 2)
    assert packed(lambda: 3)() == 3
    assert NAME in ferrule.list_funcs()
    assert ferrule.remove_func(NAME)
    assert not ferrule.remove_func(NAME)
    assert ferrule.get_func(NAME) is None
    assert NAME not in ferrule.list_funcs()
    assert first() == 1


def test_a_removed_function_is_freed():
    def function():
        pass

    ferrule.register_func(NAME, function)
    watcher = weakref.ref(function)
    del function
    ferrule.remove_func(NAME)
    gc.collect()
    assert watcher() is None


def test_c_shares_the_registry(packed):
    class Value(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_int32), ("content", ctypes.c_int64))

    packed(lambda x: x + 1)
    c_api = ctypes.CDLL(ferrule._core.__file__)
    function, argument, result = Value(), Value(tag=2, content=41), Value()
    assert c_api.ferrule_get_function(NAME.encode(), ctypes.byref(function)) == 0
    assert c_api.ferrule_call(function, ctypes.byref(argument), ctypes.c_size_t(1), ctypes.byref(result)) == 0
    c_api.ferrule_release(function)
    assert (result.tag, result.content) == (2, 42)


def test_native_functions_check_their_arguments():
    assert {"importer.onnx", "pass.decompose"} <= set(ferrule.list_funcs())
    with pytest.raises(ferrule.InputError, match="argument 1: expected ferrule::Program, got int"):
        ferrule.get_func("pass.decompose")(1, 2, 3)


def test_a_python_function_can_serve_as_a_pass():
    text = b"def main(x: f32[2]):\n    y = neg(x)\n    return y\n"
    fetched = []

    def watch(program, fetch, target):
        fetched.extend(fetch)
        return ferrule.get_func("pass.decompose")(program, fetch, target)

    try:
        ferrule.register_func("pass.watch", watch)
        assert ferrule.load(text, passes=["watch"]).run({"x": [1, 2]})["y"].tolist() == [-1, -2]
        assert fetched == ["y"]

        ferrule.register_func("pass.watch", lambda *arguments: 1 / 0, override=True)
        with pytest.raises(ZeroDivisionError):
            ferrule.load(text, passes=["watch"])
    finally:
        ferrule.remove_func("pass.watch")
