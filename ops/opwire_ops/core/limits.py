"""The fixed limits of the contract. Those that a deployment can set are in `opwire_app.settings`."""

MAX_RANK = 32
MAX_INPUTS = 4096
MAX_NODES = 10_000
MAX_GRAPH_INPUTS = 65_536  # and as many outputs
MAX_STORED = 1024  # tensors that one request reads or writes; each is an open file
MAX_TABLE_DIM = 65_536
MAX_TABLE_ROWS = 2**30  # on one server, whose index holds row numbers in 32 bits
