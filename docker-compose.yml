services:
  opwire:
    build:
      context: .
      args:
        - BASE
    ports:
      # Loopback only: the server has no authentication.
      - "127.0.0.1:${OPWIRE_PORT:-8000}:8000"
