"""The limits of WebGPU and of drivers that every plan keeps to, whatever the device."""

# WebGPU's default alignment of buffer offsets; no adapter may ask for more.
OFFSET_ALIGNMENT = 256
# WebGPU's default for storage buffers in one kernel, so that a plan is the same on every adapter.
MAX_BUFFERS = 8
MAX_WORKGROUPS = 65535
# Each kernel binds this many bytes of the submit's one uniform buffer.
PARAMS_BYTES = 16384
# Of those bytes, the 16-byte rows that describe views: one row for each axis.
LAYOUT_ROWS = 512
# Kernels divide indices by multiplying, which is exact below 2³¹.
MAX_ELEMENTS = 2**31 - 1
# Arithmetic in one submit: under a second on a weak GPU, whose watchdog allows about two.
MAX_SUBMIT_COST = 2**35

# Some drivers silently end an invocation's loops after 65,535 iterations in all. The next four
# limits keep every kernel below that.

# Elements in a row that one kernel reduces. This also bounds the rounding error of a serial sum.
MAX_ROW = 4096
# Terms that one invocation sums in a product, a convolution or a pool.
MAX_DEPTH = 16384
# Keys that one workgroup of attention walks. With the largest heads, each takes five iterations.
MAX_KEYS = 8192
# Fused ops that have a loop of their own, such as 64-bit division, in one kernel.
MAX_LOOPING_OPS = 3
