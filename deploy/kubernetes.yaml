# Needs the image from deploy/Dockerfile, a claim called "models", and a secret called "tensorwright".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorwright
spec:
  replicas: 2
  selector:
    matchLabels: {app: tensorwright}
  template:
    metadata:
      labels: {app: tensorwright}
    spec:
      # The preStop pause, the drain timeout, and time to exit.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      containers:
        - name: server
          image: tensorwright  # Put your registry and tag here.
          args: [/models, --max-queue, "64", --timeout, "20", --drain-timeout, "30"]
          env:
            - name: TENSORWRIGHT_TOKEN
              valueFrom:
                secretKeyRef: {name: tensorwright, key: token}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            # The server sizes its threads by the CPU limit.
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tensorwright
spec:
  selector: {app: tensorwright}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
