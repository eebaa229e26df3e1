# Any glibc image will do if its python3 is 3.11 or later and has the venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/opwire \
 && /opt/opwire/bin/pip install --no-cache-dir --constraint constraints.txt '.[server]' \
 && install deploy/container/* /opt/opwire/bin/
# The cache is keyed by processor, so another kind compiles its own kernels at start.
RUN NUMBA_CACHE_DIR=/opt/opwire/kernels /opt/opwire/bin/python3 -m opwire_ops.runtime.warm_up

FROM ${BASE}
RUN groupadd --gid 10001 opwire \
 && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home --no-log-init opwire \
 && install --directory --owner opwire --group opwire /data
COPY --from=build /opt/opwire /opt/opwire
# Docker, Podman and Kubernetes all mount a writable /dev/shm, even over a read-only root.
ENV PATH=/opt/opwire/bin:$PATH \
    TMPDIR=/dev/shm \
    NUMBA_CACHE_DIR=/dev/shm/opwire-kernels \
    OPWIRE_HOST=0.0.0.0 \
    OPWIRE_STORE=/data
# Numeric, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
VOLUME /data
EXPOSE 8000
# The start period covers a compile of every kernel.
HEALTHCHECK --interval=10s --timeout=5s --start-period=3m CMD ["opwire-health"]

ENTRYPOINT ["opwire-entry"]
CMD ["serve"]
