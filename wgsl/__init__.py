"""The shaders, shipped as the package `gpuact._wgsl`."""
