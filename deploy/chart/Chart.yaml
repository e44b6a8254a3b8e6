apiVersion: v2
name: understudy
description: A Kubernetes operator that keeps multi-role workloads serving through failures, rollouts and drains
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
