# Targets: api, worker and gpu-worker. Each installs the wheel, at the lock file's versions.
FROM python:3.11-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source && cp /source/requirements.lock /wheel

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/wheel/requirements.lock PYTHONUNBUFFERED=1 CNNTUNE_HOME=/var/lib/cnntune
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home cnntune && install -d -o cnntune -g cnntune /var/lib/cnntune /srv/cnntune
COPY --from=wheel /wheel /wheel
WORKDIR /home/cnntune

FROM base AS api
# TensorFlow is for the child process that predicts and converts. With `server`, the image does without both.
ARG API_EXTRA=export
RUN pip install "$(ls /wheel/*.whl)[$API_EXTRA,postgres,s3]"
USER 10001
EXPOSE 8000
CMD ["cnntune", "serve", "--host", "0.0.0.0", "--workers", "0"]

FROM base AS gpu-worker
RUN pip install "$(ls /wheel/*.whl)[gpu,postgres,s3]"
USER 10001
CMD ["cnntune", "worker", "--gpu", "0"]

FROM base AS worker
RUN pip install "$(ls /wheel/*.whl)[worker,postgres,s3]"
USER 10001
CMD ["cnntune", "worker"]
