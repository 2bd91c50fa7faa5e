image:
  repository: registry.example.com/hoofprint
settings:
  STORE_ENABLED: false
  ALLOW_ANONYMOUS: true
secrets:
  REDIS_URL: {existingSecret: redis, key: url}
