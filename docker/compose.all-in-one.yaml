# Label Studio and labelloop together. labelloop follows every project that it can learn.
#   docker compose -f compose.all-in-one.yaml up --detach --build
#   docker compose -f compose.all-in-one.yaml exec backend cat /secrets/password
# Log in at http://localhost:8080 as admin@example.com. The dashboard, at port 9090, has the same password.
name: labelloop-all-in-one

services:
  # Generates the password and the token on the first start.
  secrets:
    build: {context: .., target: cpu}
    healthcheck: {disable: true}
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        for file in /secrets/password /secrets/token; do
          [ -s $$file ] || python -c "import secrets; print(secrets.token_hex(20))" > $$file
        done
    volumes: ["secrets:/secrets"]

  label-studio:
    image: heartexlabs/label-studio:1.23.2
    restart: unless-stopped
    logging: {driver: local}
    depends_on:
      secrets: {condition: service_completed_successfully}
    command:
      - sh
      - -ec
      - |
        LABEL_STUDIO_PASSWORD=$$(cat /secrets/password)
        LABEL_STUDIO_USER_TOKEN=$$(cat /secrets/token)
        export LABEL_STUDIO_PASSWORD LABEL_STUDIO_USER_TOKEN
        exec label-studio start --no-browser --internal-host 0.0.0.0 --port 8080
    environment:
      LABEL_STUDIO_USERNAME: admin@example.com
      LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN: "true"
      LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # These four are on by default. Analytics send request and response bodies, with task text, to the vendor.
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      # An empty DSN disables Sentry. An unset one selects the vendor's.
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
    ports: ["${LABEL_STUDIO_BIND:-127.0.0.1}:8080:8080"]
    volumes: ["label-studio:/label-studio/data", "secrets:/secrets:ro"]

  backend:
    extends: {file: services.yaml, service: backend}
    depends_on:
      secrets: {condition: service_completed_successfully}
      label-studio: {condition: service_started}
      redis: {condition: service_started}
    environment:
      LABEL_STUDIO_URL: http://label-studio:8080
      LABEL_STUDIO_API_KEY_FILE: /secrets/token
      LABELLOOP_PASSWORD_FILE: /secrets/password
      LABELLOOP_PUBLIC_URL: ${LABELLOOP_PUBLIC_URL:-http://localhost:8080}
      LABELLOOP_ALL_PROJECTS: "true"
    volumes: ["secrets:/secrets:ro"]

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
  secrets:
  label-studio:
