# Any glibc image will do if its python3 is 3.11 or later and has the venv module.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/opwire \
 && /opt/opwire/bin/pip install --no-cache-dir --constraint constraints.txt '.[server]'

FROM ${BASE}
RUN groupadd --gid 10001 opwire && useradd --uid 10001 --gid 10001 --create-home --no-log-init opwire
COPY --from=build /opt/opwire /opt/opwire
ENV PATH=/opt/opwire/bin:$PATH \
    NUMBA_CACHE_DIR=/home/opwire/.cache/numba \
    OPWIRE_HOST=0.0.0.0
# Numeric, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /home/opwire

# The cache is keyed by CPU, so another CPU compiles its own kernels at start. So does a user who cannot write
# to the cache: Numba then refuses to read it too.
RUN python3 -m opwire_ops.kernels.warm

EXPOSE 8000
# The start period covers that compile. The check cannot see --port: to move the port, set OPWIRE_PORT.
HEALTHCHECK --interval=10s --timeout=5s --start-period=3m \
  CMD ["python3", "-c", "import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.getenv('OPWIRE_PORT') or 8000), timeout=4); \
server.request('GET', '/health/ready'); \
sys.exit(server.getresponse().status != 200)"]

ENTRYPOINT ["opwire"]
CMD ["serve"]
