apiVersion: v1
kind: ConfigMap
metadata:
  name: app-weir
data:
  weir.yaml: |
    version: 1
    http:
      # Name your ingress, or all its clients count as one:
      # trusted_proxies: [10.0.0.0/24]
      routes:
        - {preset: health, match: ["GET /healthz"]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      terminationGracePeriodSeconds: 40 # the app's preStop, and then its own time to stop
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: registry.example/app:1 # listens on 127.0.0.1:3000
          readinessProbe: # through weir, since the kubelet cannot reach the pod's loopback
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 26} # longer than weir's --drain-delay and --drain together
        - name: weir
          image: registry.example/weir:1 # from the Containerfile
          args:
            - proxy
            - --to=http://127.0.0.1:3000
            - --listen=:8080
            - --admin=:9090
            - --policy=/etc/weir/weir.yaml
            - --drain-delay=5s
            - --drain=20s
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/weir, readOnly: true}
            - {name: state, mountPath: /var/lib/weir}
      volumes:
        - {name: policy, configMap: {name: app-weir}}
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {name: http, port: 80, targetPort: http}
