"""Compiler passes: pure functions from a graph of ops to a plan of launches."""
