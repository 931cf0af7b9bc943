# Trains on four hosts of a Kubernetes cluster that runs Volcano. The first command draws the Secret
# that keeps strangers out of the job; no pod starts without it.
#
#   kubectl create secret generic doppio --from-literal=token="$(head -c 24 /dev/urandom | base64)"
#   kubectl create -f examples/cluster/volcano-job.yaml
#
# The image is that of the Dockerfile beside this file. The volume claim doppio-data, which all pods
# mount, holds solver.prototxt with its net and stores, and takes the snapshots.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: &job doppio
spec:
  schedulerName: volcano
  minAvailable: &hosts 4  # All pods start together, or none does. Change MA_NUM_HOSTS with it.
  maxRetry: 5
  policies:
    - event: PodEvicted
      action: RestartJob
  plugins:
    env: []  # Sets VC_TASK_INDEX.
    svc: ["--publish-not-ready-addresses=true"]  # Names the pods JOB-TASK-INDEX.JOB.
  tasks:
    - name: &task worker
      replicas: *hosts
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120  # An evicted job stops with a snapshot.
          affinity:
            podAntiAffinity:  # One pod on each host.
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      volcano.sh/job-name: *job
          containers:
            - name: caffe
              image: doppio
              imagePullPolicy: IfNotPresent
              workingDir: /data
              # Every start resumes from the newest snapshot. For GPUs, put --gpu=all in place of
              # --nproc_per_node, and add nvidia.com/gpu to the limits.
              command:
                - caffe
                - launch
                - --nproc_per_node=2
                - --max_restarts=3
                - train
                - --solver=solver.prototxt
                - --resume
                - '--set=snapshot_prefix: "snapshots/" snapshot_minutes: 15 snapshot_keep: 3'
              env:
                # ModelArts sets these three itself.
                - {name: MA_NUM_HOSTS, value: "4"}
                - {name: MA_VJ_NAME, value: *job}
                - {name: MA_TASK_NAME, value: *task}
                - name: DOPPIO_JOB_TOKEN
                  valueFrom:
                    secretKeyRef: {name: doppio, key: token}
              resources:
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: doppio-data}
            - name: shm  # A pod's ranks add their gradients there, and the default is only 64 MB.
              emptyDir: {medium: Memory}
