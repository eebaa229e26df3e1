# For the `prometheus` profile of docker-compose.yml, which writes the token's file from $OPWIRE_READ_TOKEN.
scrape_configs:
  - job_name: opwire
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/read-token
    static_configs:
      - targets: ["opwire:8000"]
