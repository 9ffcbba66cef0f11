# kubectl apply -f examples/cluster/kubernetes.yaml
#
# Put in an image that has tfpipe, and a ReadWriteMany claim with the flagfile, data and model.
# Each pod scores one shard, and the last to end writes the results. Pods need no network.
# For another number of shards, change completions and the 8 in --shard.
apiVersion: batch/v1
kind: Job
metadata:
  name: tfpipe
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 4
  backoffLimitPerIndex: 3 # A pod that was lost goes on from its saved progress.
  podFailurePolicy:
    rules:
      - action: FailJob # Wrong input, or unreadable images: another try would end the same way.
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: shard
          image: YOUR_IMAGE
          command: [sh, -c, 'exec tfpipe evaluate --flagfile=eval.flags --shard="$JOB_COMPLETION_INDEX/8"']
          workingDir: /shared
          resources:
            requests: {cpu: 16, memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: YOUR_CLAIM}
