global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the dashboard take each job whose name starts with "marketrank" for one deployment.
  - job_name: marketrank
    static_configs:
      - targets: ["worker:8066", "worker-2:8066"]
