apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: marketrank
spec:
  maxUnavailable: 1
  # Workers that wait for Kafka are not ready, which must not block the drain that would bring Kafka back.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: marketrank
