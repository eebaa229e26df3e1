"""Tables that are split by key over several stores: the shards, and the ingress that serves them as one."""
