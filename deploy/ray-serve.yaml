# serve run deploy/ray-serve.yaml
http_options:
  # Set OPWIRE_READ_TOKEN before listening on any other address.
  host: 127.0.0.1
  port: 8000

# A line for every request, in the proxy and again in the replica.
logging_config:
  enable_access_log: false

applications:
  - name: opwire
    import_path: opwire_app.ray_serve:app
    route_prefix: /
    runtime_env:
      # Settings, over those in the environment of `ray start`. Tokens are safer there: Ray shows this file.
      env_vars:
        OPWIRE_STORE: /data
    deployments:
      - name: opwire
        ray_actor_options:
          # Also a replica's threads, and its share of the node's memory.
          num_cpus: 1
        max_ongoing_requests: 32
        # Each proxy answers 503 beyond this many waiting requests, which the SDK retries.
        max_queued_requests: 1024
        # As long as `opwire serve` drains.
        graceful_shutdown_timeout_s: 180
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 4
