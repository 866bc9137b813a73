# One job on the cluster of ray-cluster.yaml. Any `dossel` command can be the entry point.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dossel-run
spec:
  clusterSelector:
    ray.io/cluster: dossel
  entrypoint: dossel run /pipelines/amazon.yaml --out s3://BUCKET/runs/amazon
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: REGISTRY/dossel:0.1.0
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: dossel, key: auth_token}
