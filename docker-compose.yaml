# Temporal with its Web UI, a worker for the cluster of your kubeconfig, and an agent for this machine:
#   NODE=gpu-7 docker compose up --build
# On a machine that is no node of the cluster, leave the agent out: docker compose up --build worker
name: gpu-recovery

x-product: &product
  build: {context: ., dockerfile: deploy/Dockerfile}
  # So that a kubeconfig which names 127.0.0.1, as kind's does, leads to its cluster.
  network_mode: host
  read_only: true
  user: root
  restart: unless-stopped
  depends_on:
    retention: {condition: service_completed_successfully}

services:
  temporal:
    image: &temporal temporalio/temporal:1.7.0
    command: [server, start-dev, --ip=0.0.0.0, --db-filename=/home/temporal/temporal.db]
    # Loopback only: whoever reaches these can drain nodes and reset GPUs.
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 5s
      retries: 20

  # start-dev keeps closed workflows for a day, and has no flag for that.
  retention:
    image: *temporal
    command: [operator, namespace, update, --address=temporal:7233, --namespace=default, --retention=720h]
    depends_on:
      temporal: {condition: service_healthy}

  worker:
    <<: *product
    command: [worker, --listen=127.0.0.1:8080]
    environment:
      TEMPORAL_ADDRESS: 127.0.0.1:7233
      KUBECONFIG: /etc/gpu-recovery/kubeconfig
    # Root only to read a kubeconfig that is private to you.
    cap_drop: [ALL]
    cap_add: [DAC_OVERRIDE]
    volumes:
      - type: bind
        source: ${KUBECONFIG:-~/.kube/config}
        target: /etc/gpu-recovery/kubeconfig
        read_only: true
        bind: {create_host_path: false}

  # The same host access as in the chart, which says why it needs each.
  agent:
    <<: *product
    command: [agent, "--node=${NODE:-localhost}", --host-root=/host, --listen=127.0.0.1:8081]
    environment:
      TEMPORAL_ADDRESS: 127.0.0.1:7233
    privileged: true
    pid: host
    stop_grace_period: 61m
    volumes:
      - /:/host:ro,rslave
      - /sys:/host/sys
      - /var/lib/gpu-recovery:/host/var/lib/gpu-recovery

volumes:
  temporal:
