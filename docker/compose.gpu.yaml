# Runs the worker on an NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
#   docker compose -f compose.yaml -f compose.gpu.yaml up --detach --build
services:
  worker:
    build: {target: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
