# Scrapes the pods of deploy/kubernetes. From another namespace, add theirs to the two names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: adpick-server
    dns_sd_configs:
      - {names: [adpick-server-pods], type: A, port: 8000}
  - job_name: adpick-worker
    dns_sd_configs:
      - {names: [adpick-worker-pods], type: A, port: 8001}
