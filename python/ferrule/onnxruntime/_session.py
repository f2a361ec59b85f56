import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ferrule
from ferrule import _core, _model, _pickling, _plugins
from ferrule.onnxruntime._binding import IOBinding
from ferrule.onnxruntime._devices import PROVIDER, OrtEpDevice, OrtMemoryInfo, Providers, check_providers
from ferrule.onnxruntime._errors import InvalidArgument, error_of, input_error
from ferrule.onnxruntime._options import RunOptions, SessionOptions
from ferrule.onnxruntime._values import OrtValue, type_text

_Names = Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class NodeArg:
    name: str
    type: str
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs write their own sizes into it."""
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    _custom: dict[str, str]

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        """A new dict each time, since programs parse its values in place."""
        return dict(self._custom)

    @custom_metadata_map.setter
    def custom_metadata_map(self, pairs: Mapping[str, str]) -> None:
        self._custom = dict(pairs)


class InferenceSession:
    """Packages read its private attributes, so those that ONNX Runtime's has keep their names."""

    ferrule_model: ferrule.Model
    """The model that does the work."""

    def __init__(
        self,
        path_or_bytes: _model.ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1
        check_providers(providers, provider_options, may_fall_back=self._enable_fallback)
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model_bytes = bytes(path_or_bytes)
        elif hasattr(path_or_bytes, "SerializeToString"):
            self._model_bytes = path_or_bytes.SerializeToString()
        else:
            raise input_error(TypeError, f"expected a path or bytes, got {type(path_or_bytes).__name__}")
        self._sess_options = sess_options or SessionOptions()
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        # Subclasses choose attribute names freely, so those of Ferrule's own are mangled.
        self.__options = self._sess_options._for_session()
        self.__path = None if self._model_path is None else Path(self._model_path).absolute()
        self.__open(self._model_path)

    def __open(self, path: str | Path | None) -> None:
        _plugins.load_plugins([])
        model = _core.Source.from_bytes(self._model_bytes or b"") if path is None else os.fsencode(path)
        self._sess = _core.Session(model, self.__options, self.__options._load_cancelled.token)
        self.ferrule_model = ferrule.Model(self._sess)
        # Its options are in ONNX Runtime's terms, so a pickle of the model alone cannot compile it again.
        self.ferrule_model._origin = _pickling.Origin(
            None, {"threads": max(self.__options.intra_op_num_threads, 0) or None}
        )
        inputs = self._sess.inputs()
        self._inputs_meta = [_node_arg(*row[:-1]) for row in inputs if not row[-1]]
        self._overridable_initializers = [_node_arg(*row[:-1]) for row in inputs if row[-1]]
        self._outputs_meta = [_node_arg(*row[:-1]) for row in self._sess.declared_outputs()]
        self._model_meta = ModelMetadata(**self._sess.declaration(), _custom=self._sess.metadata())

    def __getstate__(self) -> dict[str, Any]:
        """The pickle holds the model's path or bytes, and the options. Whoever unpickles it loads the model."""
        return {name: value for name, value in vars(self).items() if name not in ("_sess", "ferrule_model")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__open(self.__path)

    def run(
        self, output_names: _Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise input_error(TypeError, f"output_names must be a list, as in [{output_names!r}]")
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        cancel = None if run_options is None else run_options._terminated.token
        try:
            return self._sess.fetch(output_names or None, feed, cancel, None)
        except InvalidArgument:
            self._validate_input(feed)
            raise

    def run_with_ort_values(
        self, output_names: _Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        names = output_names or [output.name for output in self._outputs_meta]
        return self._as_values(names, InferenceSession.run(self, names, input_dict_ort_values, run_options))

    def run_async(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where `error` is empty after a success."""
        self._validate_input(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, error = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise input_error(ValueError, "the binding belongs to another session")
        bound = iobinding._outputs
        cancel = None if run_options is None else run_options._terminated.token
        try:
            results = self._sess.fetch(bound, iobinding._inputs, cancel, list(bound.values()))
        except ferrule.Error as error:
            raise error_of((RuntimeError, *type(error).__bases__), str(error)) from None
        for (name, array), result in zip(bound.items(), results, strict=True):
            iobinding._results[name] = result if array is None else array

    def _validate_input(self, feed_input_names: Iterable[str]) -> None:
        given = set(feed_input_names)
        required = (port.name for port in self._inputs_meta if not port.type.startswith("optional"))
        if missing := [name for name in required if name not in given]:
            raise input_error(
                ValueError, f"the inputs {missing} are missing; the feed has {sorted(map(str, given))}"
            ) from None

    def _as_values(self, names: Sequence[str], results: Sequence[Any]) -> list[OrtValue]:
        types = {port.name: port.type for port in self._outputs_meta if not port.type.startswith("optional")}
        return [OrtValue(result, types.get(name)) for name, result in zip(names, results, strict=True)]

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def end_profiling(self) -> str:
        """Writes the profile and returns its file's name, which is empty if profiling is off."""
        return self._sess.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiling_start_time()

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """The CPU's provider has none."""

    def get_tuning_results(self) -> list[Any]:
        return []

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._inputs_meta]


def _node_arg(
    name: str,
    dtype: Any,
    shape: tuple[int | str | None, ...] | None,
    is_sequence: bool,
    is_optional: bool,
    key_dtype: Any,
) -> NodeArg:
    text = type_text(dtype, is_sequence, key_dtype)
    sizes = () if is_sequence or key_dtype is not None else shape or ()
    return NodeArg(name, f"optional({text})" if is_optional else text, sizes)
