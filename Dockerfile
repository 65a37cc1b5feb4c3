# docker build --tag labelloop .                       for a CPU
# docker build --tag labelloop:cuda --target cuda .    for an NVIDIA GPU
FROM python:3.14-slim-trixie AS base

FROM base AS source
WORKDIR /source
COPY . .

FROM source AS install-cpu
RUN --mount=type=cache,target=/root/.cache docker/install /opt/labelloop --torch-backend cpu

# torch's default wheels include the CUDA libraries, so the host needs only the driver.
FROM source AS install-cuda
RUN --mount=type=cache,target=/root/.cache docker/install /opt/labelloop

FROM base AS runtime
# Label Studio's image has the same user id, so the two can share a volume.
RUN useradd --uid 1001 --create-home labelloop \
    && install --directory --owner labelloop --mode 700 /data /models /artifacts /secrets
ENV PATH=/opt/labelloop/bin:$PATH HF_HOME=/models LABELLOOP_DATA_DIR=/data LABELLOOP_HOST=0.0.0.0
USER 1001
WORKDIR /home/labelloop
VOLUME ["/data", "/models"]
EXPOSE 9090
HEALTHCHECK --interval=15s --start-period=60s CMD ["python", "-c", "import http.client, os; connection = http.client.HTTPConnection('127.0.0.1', int(os.getenv('LABELLOOP_PORT', 9090))); connection.request('GET', '/health'); exit(connection.getresponse().status != 200)"]
ENTRYPOINT ["labelloop"]
CMD ["serve"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=install-cuda /opt/labelloop /opt/labelloop

FROM runtime AS cpu
COPY --from=install-cpu /opt/labelloop /opt/labelloop
