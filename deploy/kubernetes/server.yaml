apiVersion: apps/v1
kind: Deployment
metadata:
  name: adpick-server
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
    spec:
      terminationGracePeriodSeconds: 35  # The sleep below, and then up to 30 s to drain.
      containers:
        - name: server
          image: adpick
          # The snapshot outlasts a restart of the container, so it can start while Redis is down.
          args: [serve, --host=0.0.0.0, --port=8000, --grpc-port=50051, --snapshot-file=/tmp/snapshot]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          envFrom:
            - configMapRef: {name: adpick}
            - secretRef: {name: adpick-backends}
            - secretRef: {name: adpick-tokens}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # It fails only if the process hangs.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # It passes once there is a snapshot, so select stays in service without Kafka or Redis.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # Requests go on coming until every node knows of the removal.
          resources:
            requests: {cpu: "1", memory: 1Gi}  # No CPU limit: throttling would stall selects.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service named adpick-x would set ADPICK_X_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: adpick
spec:
  selector: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adpick-server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # Or an outage of Redis would hold up a node's drain.
  selector:
    matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
---
# A name for all the pods, ready or not, by which Prometheus finds them.
apiVersion: v1
kind: Service
metadata:
  name: adpick-server-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8000}
