# A base to build on: see docs/deployment.md. It holds no secret, and no pod starts until marketrank-tokens exists.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
labels:
  - pairs:
      app.kubernetes.io/name: marketrank
    includeSelectors: true
# The name ends in a hash of the content, so a change of settings restarts the workers one by one.
configMapGenerator:
  - name: marketrank
    literals:
      - brokers=kafka:9092
    files:
      - marketrank.toml
