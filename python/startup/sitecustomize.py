"""Names PyTorch's layers in a script that knows nothing of truegemm, for `run --layers`.

For `run --ops`, it also follows PyTorch's operators, and shows NumPy's silenced errors.

This file is first on the path of every Python in the job. It only installs a hook that runs after
those are imported, and then imports the `sitecustomize` that it hides, if there is one.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_HERE = os.path.dirname(__file__)
_HAS_OPS = os.environ.get("TRUEGEMM_OPS", "").strip().lower() in ("1", "on", "true", "yes")


def _load(name: str, path: str) -> ModuleType:
    """Loads a module under its name in the package, so that the package shares it."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            name, os.path.join(os.path.dirname(_HERE), path)
        )
        if spec is None or spec.loader is None:
            raise ImportError(name)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _name_every_model() -> None:
    import ctypes

    ctypes.CDLL(os.path.join(_HERE, "../../libtruegemm.so.1"))
    _load("truegemm._layers", "_layers.py").layers().names_every_model = True
    if _HAS_OPS:
        _load("truegemm._ops", "_ops/__init__.py").follow()


def _show_numpys_errors() -> None:
    _load("truegemm._numpy_errors", "_numpy_errors.py").show_silenced_errors()


# What to do once a module is imported, and what is lost if that fails.
_AFTER_IMPORT = {"torch": (_name_every_model, "layers go unnamed")}
if _HAS_OPS:
    _AFTER_IMPORT = {
        "torch": (_name_every_model, "layers go unnamed, and operators unfollowed"),
        "numpy": (_show_numpys_errors, "NumPy's silenced errors stay silent"),
    }


class _ImportHook:
    searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in _AFTER_IMPORT or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            if module.__name__ != name:
                return
            hook, loss = _AFTER_IMPORT[name]
            try:
                hook()
            except Exception as error:
                if sys.stderr is not None:  # Otherwise print() would write to stdout.
                    print(f"truegemm: {loss}: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _import_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _ImportHook())
_import_hidden_sitecustomize()
