global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  # The rules and the dashboard take one job to be one deployment, and its instances to be its workers.
  - job_name: streamnb
    dns_sd_configs:
      - { names: [workers], type: A, port: 9464, refresh_interval: 10s }
