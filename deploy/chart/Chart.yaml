apiVersion: v2
name: bailey
description: Enforces file, exec and egress policy on the pods of chosen namespaces
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
