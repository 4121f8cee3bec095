import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "library", "command"),
    [
        ("interop.onnx", "onnx", r'pip install onnx`.*"\.\[onnx\]"'),
        ("interop.sbi", "sbi", r'pip install sbi`.*"\.\[sbi\]"'),
        ("interop.sklearn", "sklearn", r'pip install scikit-learn`.*"\.\[sklearn\]"'),
        ("interop.torch", "torch", r'pip install torch`.*"\.\[torch\]"'),
        ("plot", "matplotlib", r'pip install matplotlib`.*"\.\[plot\]"'),
    ],
)
def test_a_missing_library_names_its_install_command(module, library, command, monkeypatch):
    for name in list(sys.modules):
        if name.startswith(f"switchflow.{module}") or name.partition(".")[0] == library:
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=command):
        importlib.import_module(f"switchflow.{module}")
