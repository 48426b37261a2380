# Pods with `runtimeClassName: vmfork` run as VMs, on the nodes that have this label.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: vmfork
handler: vmfork
overhead:
  podFixed:
    memory: 96Mi
scheduling:
  nodeSelector:
    vmfork.io/runtime: "true"
