"""From a group of ops to WGSL and launches. `families` is the way in."""
