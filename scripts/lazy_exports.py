"""Tells the manual's generator which names are public, since `__all__` is made at run time."""

import griffe


class LazyExports(griffe.Extension):
    def on_package(self, *, pkg, **_):
        """What `__init__.pyi` imports is exported."""
        pkg.exports = [name for name in pkg.imports if not name.startswith("_")]
