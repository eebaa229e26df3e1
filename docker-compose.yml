services:
  opwire:
    build:
      context: .
      args:
        - BASE
    ports:
      # Set OPWIRE_TOKEN before publishing on any other address.
      - "127.0.0.1:${OPWIRE_PORT:-8000}:8000"
    environment:
      - OPWIRE_TOKEN
      - OPWIRE_READ_TOKEN
      - OPWIRE_WORKERS
    volumes:
      - store:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Process 1 ignores a SIGTERM that comes before it has set its handler.
    init: true
    restart: unless-stopped
    # Repeated from the Dockerfile, since an image in OCI format loses its own.
    healthcheck:
      test: [CMD, opwire-health]
      interval: 10s
      timeout: 5s
      start_period: 3m
    # The server drains for at most three times its timeout of 60 s, and then checkpoints the store.
    stop_grace_period: 200s

  prometheus:
    profiles: [prometheus]
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    configs:
      - source: prometheus
        target: /etc/prometheus/prometheus.yml
      - source: read-token
        target: /etc/prometheus/read-token
    volumes:
      - metrics:/prometheus
    depends_on: [opwire]
    restart: unless-stopped

configs:
  prometheus:
    file: deploy/prometheus.yml
  read-token:
    # A server with no tokens ignores whatever is sent.
    content: ${OPWIRE_READ_TOKEN:-none}

volumes:
  store:
  metrics:
