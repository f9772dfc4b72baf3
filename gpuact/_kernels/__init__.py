"""From a group of ops to WGSL and launches."""
