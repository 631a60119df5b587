# One image for every process of the shop. docker-compose.yml says which each container runs.
FROM python:3.11.14-slim-bookworm

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore SECKILL_DATA_DIR=/data

RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl nginx=1.22.* postgresql-client-15 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data seckill \
    && install -d -o seckill -g seckill -m 700 /data /data/static /data/media

COPY . /source
RUN pip install --constraint /source/requirements.txt /source

USER 10001
WORKDIR /data
CMD ["seckill", "serve", "web", "--host", "0.0.0.0"]
