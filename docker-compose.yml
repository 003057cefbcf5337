# Kafka, two workers, simulated traffic, Prometheus and Grafana on one machine: docker compose up --build
# See docs/deployment.md.
name: marketrank

x-marketrank: &marketrank
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *marketrank
  command: >-
    marketrank worker --brokers kafka:19092 --state /var/lib/marketrank --port 8066
    --config /etc/marketrank/token.toml
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    kafka:
      condition: service_healthy
    token:
      condition: service_completed_successfully
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8066/healthz', timeout=5)"]
    interval: 15s
    timeout: 10s
    start_period: 60s

x-settings: &settings
  MARKETRANK_WEB_HOST: 0.0.0.0
  # The token that `token` prints can only read. This one can post events too.
  MARKETRANK_WEB_TOKEN: ${MARKETRANK_WEB_TOKEN:-}
  MARKETRANK_RETRAIN_SECONDS: ${MARKETRANK_RETRAIN_SECONDS:-30}

services:
  kafka:
    image: apache/kafka:4.4.0
    attach: false
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - "127.0.0.1:9092:9092"
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Clients reconnect to the advertised address, so the host and the other containers each need a listener.
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  token:
    <<: *marketrank
    command: python /opt/compose/make_token.py /var/lib/marketrank/token.toml
    network_mode: none
    volumes:
      - ./deploy/compose:/opt/compose:ro
      # A new volume takes its owner from the image's directory, and this is the one that our user owns.
      - token:/var/lib/marketrank

  worker:
    <<: *worker
    ports:
      - "127.0.0.1:8066:8066"
    volumes:
      - worker:/var/lib/marketrank
      - token:/etc/marketrank:ro
    environment:
      <<: *settings
      MARKETRANK_WEB_ADVERTISE: http://worker:8066

  worker-2:
    <<: *worker
    ports:
      - "127.0.0.1:8067:8066"
    volumes:
      - worker-2:/var/lib/marketrank
      - token:/etc/marketrank:ro
    environment:
      <<: *settings
      MARKETRANK_WEB_ADVERTISE: http://worker-2:8066

  demo:
    <<: *marketrank
    command: python /opt/compose/demo.py kafka:19092
    depends_on:
      kafka:
        condition: service_healthy
    volumes:
      - ./deploy/compose:/opt/compose:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    attach: false
    restart: unless-stopped
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    attach: false
    restart: unless-stopped
    ports:
      - "127.0.0.1:3000:3000"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      # Anyone on this machine may look, as they may at /metrics. There is no account, and so no password to guess.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/marketrank.json
      # These would each call grafana.com.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"

volumes:
  kafka:
  token:
  worker:
  worker-2:
  prometheus:
