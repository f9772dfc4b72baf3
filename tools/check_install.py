"""Check that an installed gpuact can run a chain of activations, or an ONNX model.

Run: python -I check_install.py chain|model
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import gpuact as ga

X = np.linspace(-8, 8, 12, dtype=np.float32).reshape(4, 3)


def chain() -> None:
    result = ga.compile(lambda x: ga.tanh(ga.relu6(x)))(X).numpy()
    np.testing.assert_allclose(result, np.tanh(np.clip(X, 0, 6)), rtol=1e-6)
    package = Path(ga.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed gpuact"
    assert (package / "py.typed").exists() and any(package.glob("_api/*.pyi"))
    subprocess.run([Path(sys.executable).with_name("gpuact"), "devices"], check=True)


def model() -> None:
    import onnx.parser

    dense = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        dense (float[n, 3] x) => (float[n, 1] y) <float[3, 1] w = {1, -2, 0.5}> {
            product = MatMul(x, w)
            y = Sigmoid(product)
        }""")
    (result,) = ga.onnx.InferenceSession(dense.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(result, 1 / (1 + np.exp(-X @ [[1], [-2], [0.5]])), rtol=1e-5)


if __name__ == "__main__":
    {"chain": chain, "model": model}[sys.argv[1]]()
    print(f"The {sys.argv[1]} gave the right result.")
