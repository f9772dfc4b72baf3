"""The WebGPU and driver limits that planning respects on every device."""

# WebGPU's default alignment for buffer offsets. No adapter may require a larger one.
OFFSET_ALIGNMENT = 256
# WebGPU's default limit on storage buffers in one kernel. We keep to it even where an adapter
# allows more, so that ops are split into kernels the same way everywhere.
MAX_BUFFERS = 8
MAX_WORKGROUPS = 65535
# All kernels in a submit share one uniform buffer. Each binds this many bytes of it.
PARAMS_BYTES = 16384
# How many 16-byte rows of a kernel's uniforms can describe views. Each axis takes one row.
LAYOUT_ROWS = 512
# Kernels divide an index by multiplying it with a reciprocal, which is exact only below 2³¹.
MAX_ELEMENTS = 2**31 - 1
# The most arithmetic operations in one submit. This is meant to take under a second on a weak GPU,
# because the system's watchdog resets a GPU that stays busy for about two.
MAX_SUBMIT_COST = 2**35

# Some drivers silently exit an invocation's loops once they have run 65,535 iterations in total.
# The next four limits keep every kernel below that count.

# The longest row that one kernel reduces. This also bounds the rounding error of a serial sum.
MAX_ROW = 4096
# The most terms that one invocation sums in a matrix product, a convolution or a pooling window.
MAX_DEPTH = 16384
# The most keys that one attention workgroup visits. At the largest head size, each key takes five
# loop iterations.
MAX_KEYS = 8192
# The most fused ops in one kernel that contain a loop of their own, such as 64-bit division.
MAX_LOOPING_OPS = 3
