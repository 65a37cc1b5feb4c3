# labelloop beside a Label Studio that you already run. Copy example.env to .env and fill it in, then:
#   docker compose up --detach --build
name: labelloop

services:
  backend:
    extends: {file: services.yaml, service: backend}
    depends_on: [redis]
    # .env may contain any other LABELLOOP_* setting.
    env_file: [{path: .env, required: false}]
    environment:
      LABEL_STUDIO_URL: ${LABEL_STUDIO_URL:?set it in docker/.env}
      LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?set it in docker/.env}
      LABELLOOP_PASSWORD: ${LABELLOOP_PASSWORD:?set it in docker/.env}
    extra_hosts: ["host.docker.internal:host-gateway"]

  worker:
    extends: {file: services.yaml, service: worker}
    depends_on: [redis]

  redis:
    extends: {file: services.yaml, service: redis}

networks:
  jobs: {internal: true}

volumes:
  data:
  models:
  artifacts:
