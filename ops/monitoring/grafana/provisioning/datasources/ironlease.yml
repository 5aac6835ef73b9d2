# Grafana puts in the environment variable, such as PROMETHEUS_URL=http://127.0.0.1:9090.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: ironlease-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData:
      timeInterval: 15s
