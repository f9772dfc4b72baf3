"""The Python front end: tensors, the functions on them, and transforms such as `ga.compile`."""
