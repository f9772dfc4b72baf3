"""Generates text with a decoder's export, whose cache stays on the device."""
