# Merge into your prometheus.yml. The alerts and the dashboard expect the job name "filterd".
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: filterd
    static_configs:
      # Every host that shares one store is a target here.
      - targets: ["127.0.0.1:9725"]
