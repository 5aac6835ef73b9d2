# Grafana puts in the environment variable: the directory that has the dashboards' JSON files.
apiVersion: 1
providers:
  - name: Ironlease
    folder: Ironlease
    type: file
    options:
      path: $DASHBOARDS_DIR
