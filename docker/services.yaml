# The service definitions that compose.yaml and compose.all-in-one.yaml extend. It is not for use on its own.
#
# A variable with no value is copied from the shell or from docker/.env, and stays unset if neither defines it.
services:
  backend:
    build: {context: .., target: cpu}
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: &logging
      driver: local
    command: [serve]
    environment:
      REDIS_URL: redis://redis:6379
      LABELLOOP_ARTIFACTS: /artifacts
      # `doctor` and `fetch` run in this container and use the Hugging Face Hub.
      HF_TOKEN:
      HF_HUB_OFFLINE:
      HF_ENDPOINT: &hub-endpoint ${HF_ENDPOINT:-https://huggingface.co}
    ports: ["${LABELLOOP_BIND:-127.0.0.1}:9090:9090"]
    networks: [default, jobs]
    volumes: ["data:/data", "models:/models", "artifacts:/artifacts"]

  # The worker gets neither the Label Studio token nor the password, and cannot read the data directory.
  # Its variables are therefore listed by name: `env_file` would pass those secrets too.
  worker:
    build: {context: .., target: cpu}
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: *logging
    command: [worker]
    environment:
      REDIS_URL: redis://redis:6379
      LABELLOOP_THREADS:
      HF_TOKEN:
      HF_HUB_OFFLINE:
      # This one has a default, because huggingface_hub would use an empty value as the URL.
      HF_ENDPOINT: *hub-endpoint
      HTTP_PROXY:
      HTTPS_PROXY:
      ALL_PROXY:
      NO_PROXY:
      http_proxy:
      https_proxy:
      all_proxy:
      no_proxy:
    # The worker has no HTTP port. The backend's /ready reports its heartbeat.
    healthcheck: {disable: true}
    networks: [default, jobs]
    volumes: ["models:/models", "artifacts:/artifacts"]

  # Write access to Redis allows code execution on a worker, so it is reachable only on the `jobs` network.
  # Persistence is off, because the server resubmits lost jobs.
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    logging: *logging
    command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, ""]
    networks: [jobs]
