"""What an op and a graph are: tensors, the `Op` base class and its fields, the registry, feeds and inference."""
