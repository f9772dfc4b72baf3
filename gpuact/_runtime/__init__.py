"""Devices, pipelines, buffers and the stream of work: the only code that touches wgpu."""
