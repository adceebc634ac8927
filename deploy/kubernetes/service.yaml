# Headless, so that Prometheus can find each worker by DNS, also while it is not ready.
apiVersion: v1
kind: Service
metadata:
  name: streamnb
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: streamnb }
  ports:
    - { name: http, port: 9464, targetPort: http }
