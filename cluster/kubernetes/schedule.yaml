# Retrains each night, if there is anything new. KubeRay's own RayCronJob is alpha.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dossel-retrain
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2  # a second try carries on from the last checkpoint
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: submitter
              image: REGISTRY/dossel:0.1.0
              command: [ray, job, submit, --address, "http://dossel-head-svc:8265", --]
              args:
                - dossel
                - retrain
                - /pipelines/amazon.yaml
                - --out
                - s3://BUCKET/runs/amazon
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: dossel, key: auth_token}
