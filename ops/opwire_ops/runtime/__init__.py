"""Running graphs: planning, fusion, execution, compiling kernels ahead, and `opwire.run`."""
