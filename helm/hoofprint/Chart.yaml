apiVersion: v2
name: hoofprint
description: Searchable history for BullMQ
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
keywords: [bullmq, redis, monitoring]
