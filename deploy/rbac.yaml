# What Tensorkeep needs in a namespace: kubectl apply --namespace NAME -f deploy/rbac.yaml
# Shards and workers get no token for the API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tensorkeep-master
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tensorkeep-master
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete, patch] # patch: only for --clean-pods none.
  - apiGroups: [""]
    resources: [pods/log] # To show how a node failed.
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [configmaps] # The job's status, and its owner's requests.
    verbs: [create, get, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims] # Only for --shard-volume.
    verbs: [create, get, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tensorkeep-master
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tensorkeep-master}
subjects:
  - {kind: ServiceAccount, name: tensorkeep-master}
---
# For those who submit and steer jobs. Bind it to them, unless they have `edit` already.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tensorkeep-user
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [services, events, persistentvolumeclaims]
    verbs: [list]
