"""A model before its shapes are known, and the rewrites that it gets once, as it loads.

Steps go by the names of ONNX's operators. The importer makes them, and later turns them into ops.
"""
