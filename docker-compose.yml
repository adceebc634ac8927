# Kafka, streamnb, a simulated production line, Prometheus and Grafana, all on loopback.
#   docker compose up --build            status page :9464, Grafana :3000, Prometheus :9090, Kafka :9092
#   docker compose logs streamnb | grep password   the status page's password, which is also printed at the start
#   docker compose up --scale worker=2   two more workers, which share the partitions and the model
name: streamnb

x-streamnb: &streamnb
  build: { context: ., dockerfile: deploy/Dockerfile }
  environment: &environment { KAFKA_BOOTSTRAP: "kafka:19092" }
  volumes: ["./deploy/streamnb.toml:/etc/streamnb/streamnb.toml:ro"]
  restart: unless-stopped
  depends_on:
    topic: { condition: service_completed_successfully }

x-worker: &worker
  <<: *streamnb
  command: [run, /etc/streamnb/streamnb.toml, --listen, "0.0.0.0:9464"]
  stop_grace_period: 60s
  networks:
    default: { aliases: [workers] }

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 15s
      retries: 12

  # Sending no events creates the input topic.
  topic:
    <<: *streamnb
    command: [send, /etc/streamnb/streamnb.toml, /dev/null, --partitions, "6"]
    restart: "no"
    depends_on:
      kafka: { condition: service_healthy }

  streamnb:
    <<: *worker
    ports: ["127.0.0.1:9464:9464"]
    # A published port is not the container's loopback, so the page needs a token. Set STREAMNB_TOKEN to choose it.
    environment: { <<: *environment, STREAMNB_TOKEN: "${STREAMNB_TOKEN:-}" }
    entrypoint:
      - sh
      - -ec
      - |
        if [ -z "$$STREAMNB_TOKEN" ]; then
          STREAMNB_TOKEN=$$(python -c "import secrets; print(secrets.token_urlsafe(16))")
          echo "Open http://localhost:9464 with any user name and the password $$STREAMNB_TOKEN" >&2
        fi
        exec streamnb "$$@"
      - streamnb

  worker:
    <<: *worker
    scale: 0

  source:
    <<: *streamnb
    init: true
    entrypoint: [sh, -c]
    command: ["streamnb demo line --emit --rate 200 | streamnb send /etc/streamnb/streamnb.toml -"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/streamnb.json

volumes:
  kafka:
