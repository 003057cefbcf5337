# For clients. Any worker answers any query.
apiVersion: v1
kind: Service
metadata:
  name: marketrank
spec:
  ports:
    - name: web
      port: 8066
      targetPort: web
---
# Gives each worker the name at which the others reach it. One that is restoring a shard still answers for its others.
apiVersion: v1
kind: Service
metadata:
  name: marketrank-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - name: web
      port: 8066
      targetPort: web
