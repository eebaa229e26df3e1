# serve run deploy/ray-shards.yaml
http_options:
  # Set OPWIRE_TOKEN before listening on any other address.
  host: 127.0.0.1
  port: 8000

# A line for every request, in the proxy and again in each replica.
logging_config:
  enable_access_log: false

applications:
  - name: opwire
    import_path: opwire_app.ray_serve:shards
    route_prefix: /
    args:
      # One entry for each shard. Make the folders first. Their number and their order are recorded with the data.
      #
      # num_cpus is also a shard's threads, and its share of the node's memory. With several nodes, keep each shard
      # beside its folder: start that node with `ray start --labels volume=a`, and add `label_selector: {volume: a}`.
      shards:
        - folder: /data/shard-0
          ray_actor_options: {num_cpus: 0.5}
        - folder: /data/shard-1
          ray_actor_options: {num_cpus: 0.5}
        - folder: /data/shard-2
          ray_actor_options: {num_cpus: 0.5}
      # Where the ingress keeps a backup while it restores it.
      scratch: ~/.cache/opwire/ingress
      # The ingress also listens here, at OPWIRE_HOST on its own node. Use this for large backups, restores and exports.
      direct_port: 8001
    runtime_env:
      # Settings, over those in the environment of `ray start`. Tokens are safer there: Ray shows this file.
      env_vars:
        OPWIRE_MAX_STORE_BYTES: 1TB # for each shard
    deployments:
      - name: ingress
        # An ingress keeps nothing between requests, so there may be any number.
        num_replicas: 1
        ray_actor_options: {num_cpus: 0.5}
        max_ongoing_requests: 256
        # Each proxy answers 503 beyond this many waiting requests, which the SDK retries.
        max_queued_requests: 1024
        # As long as `opwire serve` drains.
        graceful_shutdown_timeout_s: 180
