apiVersion: 1
providers:
  - name: marketrank
    type: file
    options:
      path: /etc/grafana/dashboards
