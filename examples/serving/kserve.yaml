# A KServe runtime for the image of the Dockerfile beside this, and a service that uses it.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: keel
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: pytorch
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: keel
      args: [/mnt/models, --port=8080]
      ports:
        - containerPort: 8080
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: m
spec:
  predictor:
    model:
      modelFormat: {name: pytorch}
      runtime: keel
      protocolVersion: v2
      storageUri: pvc://models/m  # a folder that has m.pt2
