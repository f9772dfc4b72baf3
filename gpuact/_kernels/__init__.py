"""Turns each group of fused ops into WGSL and launches. Start reading at `families.py`."""
