"""The compiler's passes: they rewrite a graph, fuse its ops into kernels and assign buffers."""
