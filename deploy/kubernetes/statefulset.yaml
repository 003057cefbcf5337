apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: marketrank
spec:
  serviceName: marketrank-workers
  replicas: 2
  # Started in turn, the first would restore every shard, only to hand most of them on.
  podManagementPolicy: Parallel
  minReadySeconds: 15
  template:
    spec:
      # Else Kubernetes sets MARKETRANK_PORT and the like, and a variable that names no setting is an error.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: marketrank
      containers:
        - name: worker
          image: marketrank
          # Not `command`, which would replace the entry point that puts the compiled kernels in place.
          args:
            - marketrank
            - worker
            - --brokers=$(BROKERS)
            - --state=/var/lib/marketrank/state
            - --port=8066
            - --config=/etc/marketrank/marketrank.toml
          env:
            - name: BROKERS
              valueFrom:
                configMapKeyRef: {name: marketrank, key: brokers}
            - name: MARKETRANK_WEB_HOST
              value: 0.0.0.0
            - name: MARKETRANK_WEB_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: marketrank-tokens, key: read}
            - name: MARKETRANK_WEB_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: marketrank-tokens, key: write}
          ports:
            - name: web
              containerPort: 8066
          # Half a minute, so that a rebalance does not take every worker out of the service at once.
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /healthz, which also fails while Kafka is away, when a restart would only add a restore. A stalled
          # worker exits by itself within 1.5 times watchdog_seconds, and logs why; this comes after that.
          livenessProbe:
            httpGet: {path: /metrics, port: web}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 20
          lifecycle:
            preStop:  # Clients keep coming for a moment after a pod has left the service.
              exec:
                command: [sleep, "5"]
          # A worker that cannot go on says why in its last line, which `kubectl describe` then shows.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/marketrank}
            - {name: settings, mountPath: /etc/marketrank, readOnly: true}
            - {name: credentials, mountPath: /etc/credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: marketrank}
        - name: credentials
          secret: {secretName: marketrank-credentials, optional: true, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi  # Twice the state, which an erasure writes anew.
