"""The definition of each op: its result's shape and dtype, its gradient, and how it may fuse."""
