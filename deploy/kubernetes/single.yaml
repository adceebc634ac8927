# One worker, with its state on a volume.
#   kubectl create configmap streamnb --from-file=streamnb.toml=YOUR.toml   # best with client = "confluent"
#   kubectl apply -f service.yaml -f single.yaml
#   kubectl port-forward statefulset/streamnb 9464   # the status page; other pods only get the probes and metrics
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamnb
spec:
  replicas: 1  # for more, see cluster.yaml
  serviceName: streamnb
  selector:
    matchLabels: { app: streamnb }
  template:
    metadata:
      # `job` becomes Prometheus's, by which the rules tell deployments apart. It must start with streamnb.
      labels: { app: streamnb, job: streamnb }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: streamnb
          image: streamnb:0.2.0  # built from deploy/Dockerfile, and pushed to your registry
          args: [run, /etc/streamnb/streamnb.toml, --state, /var/lib/streamnb/state, --listen, "0.0.0.0:9464", --log-format, json]
          env:
            - { name: TMPDIR, value: /var/tmp }  # for Python and SQLite alike
          envFrom:
            - secretRef: { name: streamnb, optional: true }  # for STREAMNB_TOKEN, and ${...} in the config
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /livez, port: http }
            initialDelaySeconds: 15
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/streamnb, readOnly: true }
            - { name: state, mountPath: /var/lib/streamnb }
            - { name: scratch, mountPath: /var/tmp }
      volumes:
        - name: config
          configMap: { name: streamnb }
        - name: scratch  # temporary files
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
