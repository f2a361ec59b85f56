"""The backend "openvino". Ferrule imports this when a model asks for it; docs/vendor-libraries.md describes it."""

from . import elementwise, movement, norms, products, windows

__all__ = ["elementwise", "movement", "norms", "products", "windows"]
