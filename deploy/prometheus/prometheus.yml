global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: spanjudge
    authorization:
      credentials_file: /run/secrets/worker-token
    # By DNS, so that every worker of a scaled service is found.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 4318
