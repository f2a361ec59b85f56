"""Makes `import onnxruntime` give `ferrule.onnxruntime`.

Every Python that `ferrule exec` reaches runs this as it starts, whether or not it has Ferrule. So it uses nothing newer
than Python 3.8, and imports next to nothing until ONNX Runtime is asked for.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

NAME = "onnxruntime"
RELEASE = "1.32.0"  # A test keeps it equal to that of the extension module, which may not load here.
FOLDER = os.path.dirname(os.path.abspath(__file__))

# The modules of the real package that had been imported before `install`.
forgotten: dict[str, ModuleType] = {}
# The items of `sys.path` that may hold another `sitecustomize`. Each is looked at once, however often Ferrule's is run.
later_places = iter(sys.path[sys.path.index(FOLDER) + 1 :] if FOLDER in sys.path else ())


def install() -> None:
    """Forgets the real package if it has been imported, and has later imports find Ferrule's."""
    if any(hasattr(finder, "is_ferrules") for finder in sys.meta_path):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        forgotten[name] = sys.modules.pop(name)
    sys.meta_path.insert(0, _Finder())


def real_folder() -> str | None:
    """That of the real package, if it is installed."""
    spec = PathFinder.find_spec(NAME)
    return os.path.dirname(spec.origin) if spec is not None and spec.origin is not None else None


def _ferrule_spec() -> ModuleSpec | None:
    """This interpreter's own Ferrule, or else the one that this file is part of."""
    from importlib.util import find_spec

    spec = find_spec("ferrule")
    if spec is None or spec.origin is None:
        spec = PathFinder.find_spec("ferrule", [os.path.dirname(os.path.dirname(FOLDER))])
    return spec if spec is not None and spec.origin is not None else None


def _import_ferrule() -> None:
    from importlib.util import module_from_spec

    if "ferrule" in sys.modules:
        return
    spec = _ferrule_spec()
    folder = [] if spec is None else spec.submodule_search_locations
    if spec is None or spec.loader is None or PathFinder.find_spec("ferrule._core", folder) is None:
        raise ImportError(
            f"`ferrule exec` needs Ferrule's package for this version of Python, and {sys.executable} has none\n"
            " help: install Ferrule's wheel in that environment"
        )
    sys.modules["ferrule"] = module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules["ferrule"])
    except BaseException:
        del sys.modules["ferrule"]
        raise


class _Alias:
    """Loads a module as the very one that has another name, so that their classes are the same."""

    def __init__(self, other_name: str) -> None:
        self.other_name = other_name

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        # Another thread that imports this name is given whatever is made here, so it cannot be a placeholder.
        _import_ferrule()
        module = import_module(self.other_name)
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Python has given the module the alias's spec, and this puts its own back."""
        if module.__spec__ is not None and isinstance(module.__spec__.loader, _Alias):
            module.__spec__ = module.__spec__.loader_state


def _alias_of(spec: ModuleSpec | None, name: str, other_name: str) -> ModuleSpec:
    alias = ModuleSpec(name, _Alias(other_name))  # type: ignore[arg-type]
    if spec is not None:
        alias.origin, alias.submodule_search_locations = spec.origin, spec.submodule_search_locations
    return alias


class _Finder:
    is_ferrules = True

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name == NAME:
            return _alias_of(PathFinder.find_spec(NAME, self._own_places()), name, f"ferrule.{name}")
        # `from onnxruntime import quantization` asks under the name that the package has for itself.
        public_name = name.partition(".")[2] if name.startswith("ferrule.") else name
        parents = public_name.split(".")[:-1]
        if parents not in ([NAME], [NAME, "capi"]):
            return None
        if own := PathFinder.find_spec(name, path):
            return _alias_of(own, name, f"ferrule.{name}") if name == public_name else own
        # The real package's tools, such as onnxruntime.quantization, then run on Ferrule.
        folders = [real_folder() or os.path.join(place, NAME, "_tools") for place in self._own_places()]
        real = PathFinder.find_spec(public_name, [os.path.join(folder, *parents[1:]) for folder in folders])
        return real if real is None or name == public_name else _alias_of(real, name, public_name)

    def _own_places(self) -> list[str]:
        spec = _ferrule_spec()
        return [] if spec is None else list(spec.submodule_search_locations or ())

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        """Satisfies a check that onnxruntime is installed. An installer asks about one folder, and is not misled."""
        if context is not None and ((context.name or NAME).lower() != NAME or context.path is not sys.path):
            return
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        # PathFinder has this method too, until the package importlib_metadata is imported and deletes it.
        if not any(MetadataPathFinder().find_distributions(DistributionFinder.Context(name=NAME))):
            yield _stand_in_distribution()


def _stand_in_distribution() -> Distribution:
    """Whatever lists distributions or entry points reads this, so it must not need Ferrule."""
    from importlib.metadata import Distribution
    from pathlib import Path

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return {
                "METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {RELEASE}\n",
                "top_level.txt": f"{NAME}\n",
            }.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(FOLDER).parent / path

    return StandIn()
