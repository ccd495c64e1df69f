apiVersion: apps/v1
kind: Deployment
metadata:
  name: adpick-worker
spec:
  replicas: 2  # More than ADPICK_SHARDS adds little.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: worker
          image: adpick
          args: [worker, --host=0.0.0.0, --port=8001]
          ports:
            - {name: http, containerPort: 8001}
          envFrom:
            - configMapRef: {name: adpick}
            - secretRef: {name: adpick-backends}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # It fails only if a stage hangs. A restart would not cure an outage of Kafka or Redis.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # It passes while every stage makes progress, so a rollout waits for the new worker.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 1Gi}  # Memory grows with the open impressions.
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
            matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: worker}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adpick-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # Or an outage of Redis would hold up a node's drain.
  selector:
    matchLabels: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: worker}
---
# A name for all the pods, ready or not, by which Prometheus finds them.
apiVersion: v1
kind: Service
metadata:
  name: adpick-worker-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: adpick, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8001}
