# MLflow with PostgreSQL for its records and S3 for its files. It has no login, so its Service
# stays inside the cluster: `kubectl port-forward service/mlflow 5000` shows the UI.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      containers:
        - name: mlflow
          image: REGISTRY/dossel:0.1.0
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --backend-store-uri=postgresql+psycopg://mlflow@mlflow-database/mlflow
            - --artifacts-destination=s3://BUCKET/mlflow
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow-database, key: password}
          envFrom:
            - secretRef: {name: dossel-access}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            requests: {cpu: 500m, memory: 3Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - port: 5000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mlflow-database
spec:
  serviceName: mlflow-database
  selector:
    matchLabels: {app: mlflow-database}
  template:
    metadata:
      labels: {app: mlflow-database}
    spec:
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - {name: PGDATA, value: /var/lib/postgresql/data/mlflow}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow-database, key: password}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow-database
spec:
  selector: {app: mlflow-database}
  ports:
    - port: 5432
