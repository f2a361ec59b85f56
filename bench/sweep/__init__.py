"""Single operators across sizes, axes, layouts and element types, raced against the peers."""
