# docs/how-to/fleet.md explains how to start, scale and back up this.
name: cnntune

x-environment: &environment
  CNNTUNE_HOME: /var/lib/cnntune
  CNNTUNE_DATABASE_URL: postgresql://cnntune:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/cnntune
  CNNTUNE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  CNNTUNE_STORE_URL: ${STORE_URL:-/srv/cnntune}
  CNNTUNE_LOG_FORMAT: json
  CNNTUNE_STOP_SECONDS: "25"
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_REQUEST_CHECKSUM_CALCULATION:
  AWS_RESPONSE_CHECKSUM_VALIDATION:
  HF_TOKEN:
  HF_ENDPOINT:
  HF_HUB_OFFLINE:

x-service: &service
  restart: unless-stopped
  logging:
    driver: local

x-cnntune: &cnntune
  <<: *service
  init: true
  environment: *environment
  volumes:
    - store:/srv/cnntune
    - home:/var/lib/cnntune
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *cnntune
  # Longer than CNNTUNE_STOP_SECONDS, so that the checkpoint is written.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, python, -m, cnntune.worker.health]
    interval: 30s
    start_period: 2m

services:
  postgres:
    <<: *service
    image: postgres:17-alpine
    # A worker holds two connections, and an API process up to eight.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: cnntune
      POSTGRES_DB: cnntune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cnntune]
      interval: 5s
      start_period: 1m

  redis:
    <<: *service
    image: redis:8-alpine
    user: redis
    # The password arrives on standard input, never on a command line. Redis keeps nothing: SQL is the record.
    command:
      - sh
      - -c
      - |
        exec redis-server - "$$@" <<END
        requirepass "$$REDISCLI_AUTH"
        save ""
        END
      - sh
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *cnntune
    build: {target: api}
    command: [cnntune, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *cnntune
    build: {target: api}
    command: [cnntune, serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports:
      - ${API_ADDRESS:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8000/healthz", trust_env=False, timeout=20).raise_for_status()
      interval: 10s
      start_period: 30s

  worker:
    <<: *worker
    build: {target: worker}
    command: [cnntune, worker, --cpu]
    cpus: ${WORKER_CPUS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {target: gpu-worker}
    command: [cnntune, worker, --gpu, "0"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${GPU_ID:-0}"], capabilities: [gpu]}

volumes:
  postgres:
  store:
  home:
