"""From a graph of ops to ordered groups and their buffers. Every rewrite and pass is here."""
