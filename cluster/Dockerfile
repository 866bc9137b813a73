# One image for Ray's head, its workers and the MLflow server. From the checkout's root:
#   docker build -f cluster/Dockerfile -t dossel .
# torch's wheels bring their own CUDA libraries, so a GPU host needs only NVIDIA's driver.
FROM python:3.12-slim-bookworm

# gcc serves torch.compile; wget, KubeRay's probes; rsync and ssh, Ray's launcher.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ libexpat1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/dossel
COPY pyproject.toml README.md LICENSE requirements/dev.txt ./
COPY packages packages
COPY pipelines pipelines
RUN pip install --no-cache-dir --constraint dev.txt ".[postgres]"

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 dossel
USER 1000
WORKDIR /home/dossel
