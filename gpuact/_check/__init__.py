"""The measurements behind `gpuact check` and `gpuact report`.

`gpuact check` runs each elementwise function on the device, and compares the results with a float64
reference, which this package calls the *truth*. A *slope* is a derivative, and a *sweep* is one
such comparison over many inputs.
"""
