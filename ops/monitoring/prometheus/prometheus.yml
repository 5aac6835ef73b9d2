global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rules and dashboards expect this name, and one cluster in each Prometheus.
  - job_name: ironlease
    file_sd_configs:
      - files: [conductors.yml]
    # If the API has TLS and logins:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/ironlease-ca.pem}
    # authorization: {credentials_file: /etc/prometheus/ironlease.token}
