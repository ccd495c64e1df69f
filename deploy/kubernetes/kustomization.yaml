# Two servers and two workers, on a Kafka and a Redis of your own. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, worker.yaml]

images:
  - {name: adpick, newName: registry.example.com/adpick, newTag: 0.1.0}

# Its name follows its content, so a change restarts the pods.
configMapGenerator:
  - name: adpick
    literals:
      - ADPICK_KAFKA=kafka:9092
      - ADPICK_SHARDS=4
