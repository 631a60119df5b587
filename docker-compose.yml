# `docker compose up` is a trial at http://127.0.0.1:8000/. docs/deployment.md makes it production.
name: seckill

x-process: &process
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {nofile: 65536}
  logging: {driver: local}

x-shop: &shop
  <<: *process
  env_file: [{path: .env, required: false}]
  environment:
    SECKILL_DATA_DIR: /data
    SECKILL_DEMO: ${SECKILL_DEMO:-true}
    SECKILL_TRUSTED_PROXIES: ${SECKILL_NETWORK:-172.29.77}.10
    DATABASE_URL: ${DATABASE_URL:-postgres://seckill@//run/postgresql/seckill}
    REDIS_URL: ${REDIS_URL:-unix:///run/redis/redis.sock}
  volumes:
    - data:/data
    - static:/data/static
    - media:/data/media
    - postgres-socket:/run/postgresql
    - redis-socket:/run/redis
  depends_on:
    migrate: {condition: service_completed_successfully}

x-web: &web
  <<: *shop
  command: [seckill, serve, web, --host, 0.0.0.0, --port, "8000", --workers, "${SECKILL_WEB_WORKERS:-1}"]
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/healthz"]
    <<: &frequent {interval: 3s, timeout: 3s, retries: 5, start_period: 60s}

x-replicated: &replicated
  image: &redis-image redis:7.4.6-bookworm
  profiles: [sentinel]
  restart: unless-stopped
  user: redis
  entrypoint: [sh, /replicated-redis.sh]
  volumes: [./deploy/replicated-redis.sh:/replicated-redis.sh:ro]
  environment:
    REDIS_PASSWORD: ${REDIS_PASSWORD:-}
    FIRST_MASTER: ${SECKILL_NETWORK:-172.29.77}.21 6379
  healthcheck:
    test: [CMD-SHELL, 'REDISCLI_AUTH=$$REDIS_PASSWORD redis-cli -p 6379 ping | grep -q PONG']
    <<: *frequent

services:
  # Nginx and Sentinel resolve a host name only once, so their upstreams have fixed addresses.
  nginx:
    <<: *process
    command:
      - seckill
      - serve
      - nginx
      - --host=0.0.0.0,[::]
      - --port=8080
      - --tls-port=8443
      - --tls=${SECKILL_TLS_FOLDER:+/tls}
      - ${SECKILL_NETWORK:-172.29.77}.11:8000
      - ${SECKILL_NETWORK:-172.29.77}.12:8000
    stop_signal: SIGQUIT
    environment:  # No secret and no database access.
      SECKILL_DATA_DIR: /data
      SECKILL_TRUSTED_PROXIES: ${SECKILL_TRUSTED_PROXIES:-}
    ports:
      - ${SECKILL_HTTP:-127.0.0.1:8000}:8080
      - ${SECKILL_HTTPS:-127.0.0.1:8443}:8443
    volumes:
      - static:/data/static
      - media:/data/media:ro
      - ${SECKILL_TLS_FOLDER:-no-tls}:/tls:ro
    networks: {default: {ipv4_address: "${SECKILL_NETWORK:-172.29.77}.10"}}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/healthz"]
      <<: *frequent
    depends_on:
      web-1: {condition: service_healthy}
      web-2: {condition: service_healthy}

  web-1:
    <<: *web
    networks: {default: {ipv4_address: "${SECKILL_NETWORK:-172.29.77}.11"}}

  web-2:
    <<: *web
    networks: {default: {ipv4_address: "${SECKILL_NETWORK:-172.29.77}.12"}}

  worker:
    <<: *shop
    command: [seckill, serve, worker]
    healthcheck:  # It has run one of beat's tasks in the last 15 s.
      test: [CMD, seckill, doctor, --only, worker]
      <<: &infrequent {interval: 30s, timeout: 20s, retries: 2, start_period: 60s}  # Each check starts Django.

  beat:
    <<: *shop
    command: [seckill, serve, beat]
    healthcheck:
      test: [CMD, seckill, doctor, --only, beat]
      <<: *infrequent

  migrate:
    <<: *shop
    command: [seckill, prepare]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      sentinel-1: {condition: service_healthy, required: false}

  # These two have no network. Only containers that mount their sockets reach them, so they need no password.
  postgres:
    image: postgres:15.14-bookworm
    command: [postgres, -c, listen_addresses=, -c, unix_socket_directories=/run/postgresql, -c, max_connections=300]
    restart: unless-stopped
    network_mode: none
    shm_size: 256m
    environment: {POSTGRES_USER: seckill, POSTGRES_HOST_AUTH_METHOD: trust}
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/run/postgresql
    healthcheck:
      # On a first start, a temporary server accepts connections before the real one becomes PID 1.
      test: [CMD-SHELL, 'grep -qx postgres /proc/1/comm && pg_isready --quiet --username seckill']
      <<: *frequent

  redis:
    image: *redis-image
    command: [redis-server, --save, "", --port, "0", --unixsocket, /data/redis.sock, --unixsocketperm, "666"]
    restart: unless-stopped
    network_mode: none
    volumes: [redis-socket:/data]
    healthcheck:
      test: [CMD, redis-cli, -s, /data/redis.sock, ping]
      <<: *frequent

  # Its page is at http://127.0.0.1:8089/. docs/deployment.md shows how to make the passes.
  locust:
    <<: *process
    profiles: [locust]
    command:
      - locust
      - --locustfile=/source/loadtest/locustfile.py
      - --web-host=0.0.0.0
      - --web-port=8089
      - --host=http://${SECKILL_NETWORK:-172.29.77}.10:8080
      - --passes=/crowd/passes.txt
      - --sale=${SECKILL_SALE:-}
    ports: ["127.0.0.1:8089:8089"]
    volumes: [./passes:/crowd:ro]
    depends_on:
      nginx: {condition: service_healthy}

  redis-a:
    <<: *replicated
    command: [node]
    networks: {default: {ipv4_address: "${SECKILL_NETWORK:-172.29.77}.21"}}

  redis-b:
    <<: *replicated
    command: [replica]
    networks: {default: {ipv4_address: "${SECKILL_NETWORK:-172.29.77}.22"}}

  sentinel-1: &sentinel
    <<: *replicated
    command: [sentinel]
    depends_on:
      redis-a: {condition: service_healthy}
      redis-b: {condition: service_healthy}
  sentinel-2: *sentinel
  sentinel-3: *sentinel

networks:
  default:
    # On an IPv4-only network, Docker's userland proxy gives every IPv6 client the gateway's address.
    enable_ipv6: true
    ipam:
      config:
        - subnet: ${SECKILL_NETWORK:-172.29.77}.0/24
          ip_range: ${SECKILL_NETWORK:-172.29.77}.128/25
        - subnet: ${SECKILL_NETWORK_IPV6:-fd5e:c111:77::/64}

volumes:
  data:
  static:
  media:
  postgres:
  postgres-socket:
  redis-socket:
  no-tls:
