# For KubeRay 1.6 or later, which makes the token and keeps it in the Secret `dossel`.
# docs/clusters.md lists the Secrets and the ConfigMap that you make first.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: dossel
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # it runs the jobs' drivers only
    template:
      spec:
        containers:
          - name: head
            image: REGISTRY/dossel:0.1.0
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
            envFrom:
              - secretRef: {name: dossel-access}
            resources:
              requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 100Gi}
              limits: {memory: 16Gi}
            volumeMounts:
              - {name: pipelines, mountPath: /pipelines}
        volumes:
          - name: pipelines
            configMap: {name: dossel-pipelines}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: REGISTRY/dossel:0.1.0
              envFrom:
                - secretRef: {name: dossel-access}
              resources:
                limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
