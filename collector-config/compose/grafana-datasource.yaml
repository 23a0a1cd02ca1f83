apiVersion: 1
datasources:
  - name: Tempo
    uid: tempo  # the default of OTEL_TRAJECTORY_GRAFANA_DATASOURCE
    type: tempo
    access: proxy
    url: http://tempo:3200
    isDefault: true
