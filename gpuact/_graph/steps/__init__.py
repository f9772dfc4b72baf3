"""A model as a list of steps, before its shapes are known, and the rewrites done when it loads.

A step is one ONNX node, and keeps its operator's name. `_onnx/parse.py` makes the steps, and
`_onnx/build.py` turns them into graph ops once the input shapes are known.
"""
