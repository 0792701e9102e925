# Probes each GPU node every five minutes. It reads status only and asks for no GPU, so jobs keep them all.
# Set the image, the label of your GPU nodes, and the folder of node_exporter's textfile collector.
# The records stay on each node, for `fabcheck history /var/lib/fabcheck`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fabcheck-probe
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: fabcheck-probe }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fabcheck-probe }
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - { operator: Exists } # a node that was tainted for a fault is still watched
      runtimeClassName: nvidia # leave this out where NVIDIA's runtime is the default
      hostNetwork: true # gives the pod the node's host name, under which records and metrics are kept
      automountServiceAccountToken: false
      containers:
        - name: fabcheck
          image: fabcheck:0.1.0
          command:
            - sh
            - -c
            - |
              trap 'exit 0' TERM
              while true; do
                fabcheck probe --format line --record /var/lib/fabcheck --out /textfile/fabcheck-probe.prom
                # A fault (1) or an untested node (3) is in the metrics. Anything else restarts the pod.
                case $? in 0 | 1 | 3) ;; *) exit 2 ;; esac
                sleep 300 & wait
              done
          env:
            - { name: NVIDIA_VISIBLE_DEVICES, value: all } # shows every GPU without allocating any
          securityContext:
            privileged: true # for the kernel log's Xids and the PCI bridges' settings
          resources:
            requests: { cpu: 50m, memory: 128Mi }
          volumeMounts:
            - { name: records, mountPath: /var/lib/fabcheck }
            - { name: textfile, mountPath: /textfile }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: records
          hostPath: { path: /var/lib/fabcheck, type: DirectoryOrCreate }
        - name: textfile
          hostPath: { path: /var/lib/node_exporter/textfile, type: DirectoryOrCreate }
        - name: shm # the default 64 MiB would be reported as too small for NCCL
          emptyDir: { medium: Memory }
