"""The `gpuact` command: a module for each subcommand, and the modules that they share."""
