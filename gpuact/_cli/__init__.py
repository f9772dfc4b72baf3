"""The subcommands of `gpuact`, one a module."""
