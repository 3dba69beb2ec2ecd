# make .env && docker compose up --build --wait        (docs/deployment.md)
name: spanjudge

x-service: &service
  restart: unless-stopped

x-check: &check
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 2m

x-after-postgres: &after-postgres
  postgres: { condition: service_healthy }

x-langfuse: &langfuse
  <<: *service
  profiles: [langfuse]
  depends_on:
    <<: *after-postgres
    clickhouse: { condition: service_healthy }
    redis: { condition: service_healthy }
    minio: { condition: service_healthy }

x-langfuse-environment: &langfuse-environment
  HOSTNAME: 0.0.0.0
  TELEMETRY_ENABLED: "false"
  DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:?run make .env}@postgres/langfuse
  NEXTAUTH_URL: http://localhost:3000
  SALT: ${LANGFUSE_SALT:?run make .env}
  ENCRYPTION_KEY: ${LANGFUSE_ENCRYPTION_KEY:?run make .env}
  CLICKHOUSE_URL: http://clickhouse:8123
  CLICKHOUSE_MIGRATION_URL: clickhouse://clickhouse:9000
  CLICKHOUSE_USER: langfuse
  CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run make .env}
  CLICKHOUSE_CLUSTER_ENABLED: "false"
  REDIS_HOST: redis
  REDIS_PORT: "6379"
  REDIS_AUTH: ${REDIS_PASSWORD:?run make .env}
  LANGFUSE_S3_EVENT_UPLOAD_BUCKET: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_REGION: auto
  LANGFUSE_S3_EVENT_UPLOAD_ENDPOINT: http://minio:9000
  LANGFUSE_S3_EVENT_UPLOAD_FORCE_PATH_STYLE: "true"
  LANGFUSE_S3_EVENT_UPLOAD_ACCESS_KEY_ID: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run make .env}

services:
  postgres:
    <<: *service
    image: postgres:17.6
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *check
      # Over TCP: during its first start, the server answers on its socket before it is ready.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  phoenix:
    <<: *service
    image: arizephoenix/phoenix:version-20.26.1
    depends_on: *after-postgres
    ports: ["127.0.0.1:6006:6006"]
    environment:
      PHOENIX_SQL_DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:?run make .env}@postgres/phoenix
      PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false"
      PHOENIX_TELEMETRY_ENABLED: "false"
      PHOENIX_DISABLE_AGENT_ASSISTANT: "true"
      PHOENIX_ALLOWED_SANDBOX_PROVIDERS: NONE
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6006/healthz')"]

  worker:
    <<: *service
    build: { context: ., target: worker }
    command: [spanjudge, worker, --listen, "0.0.0.0:4318"]
    depends_on:
      <<: *after-postgres
      phoenix: { condition: service_healthy }
    # A range, so that `--scale worker=3` works.
    ports: ["127.0.0.1:4318-4325:4318"]
    stop_grace_period: 20s
    environment:
      SPANJUDGE_DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:?run make .env}@postgres/spanjudge
      SPANJUDGE_TOKEN: ${SPANJUDGE_TOKEN:?run make .env}
      SPANJUDGE_PROJECTS: ${SPANJUDGE_PROJECTS:-tent-shop}
      SPANJUDGE_EVALUATORS: ${SPANJUDGE_EVALUATORS:-local}
      SPANJUDGE_WEBHOOK_URL:
      SPANJUDGE_ALERT_URLS:
      SPANJUDGE_TRACE_LINK: http://localhost:6006/redirects/traces/{trace_id}
      PHOENIX_COLLECTOR_ENDPOINT: http://phoenix:6006
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      LANGFUSE_BASE_URL:
      LANGFUSE_PUBLIC_KEY:
      LANGFUSE_SECRET_KEY:
    volumes: ["models:/home/spanjudge/.cache"]
    healthcheck:
      <<: *check
      start_period: 10m # the first start downloads the local judge's models
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]

  app:
    <<: *service
    build: { context: ., target: app }
    command: [uvicorn, "fastapi_streaming:app", --host, "0.0.0.0", --port, "8000"]
    depends_on:
      worker: { condition: service_healthy }
    ports: ["127.0.0.1:8000:8000"]
    environment:
      PHOENIX_COLLECTOR_ENDPOINT: http://phoenix:6006
      OPENAI_API_KEY: ${OPENAI_API_KEY:-unset}
      OPENAI_BASE_URL:
      OPENAI_MODEL:
      LANGFUSE_BASE_URL:
      LANGFUSE_PUBLIC_KEY:
      LANGFUSE_SECRET_KEY:
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/openapi.json')"]

  prometheus:
    <<: *service
    profiles: [prometheus]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [worker-token]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:9090/-/ready"]

  langfuse:
    <<: *langfuse
    image: langfuse/langfuse:4.74.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      <<: *langfuse-environment
      NEXTAUTH_SECRET: ${LANGFUSE_NEXTAUTH_SECRET:?run make .env}
    healthcheck:
      <<: *check
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:3000/api/public/health"]

  langfuse-worker:
    <<: *langfuse
    image: langfuse/langfuse-worker:4.74.0
    environment: *langfuse-environment
    healthcheck:
      <<: *check
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:3030/api/health"]

  clickhouse:
    <<: *service
    profiles: [langfuse]
    image: clickhouse/clickhouse-server:25.12
    environment:
      CLICKHOUSE_USER: langfuse
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run make .env}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      <<: *check
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]

  redis:
    <<: *service
    profiles: [langfuse]
    image: redis:7.4.6
    command: [--requirepass, "${REDIS_PASSWORD:?run make .env}", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck:
      <<: *check
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  minio:
    <<: *service
    profiles: [langfuse]
    image: minio/minio:RELEASE.2025-09-07T16-13-09Z
    # A folder is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/langfuse && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: langfuse
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run make .env}
    volumes: ["minio:/data"]
    healthcheck:
      <<: *check
      test: [CMD, mc, ready, local]

secrets:
  worker-token: { environment: SPANJUDGE_TOKEN }

volumes:
  postgres:
  models:
  prometheus:
  clickhouse:
  minio:
