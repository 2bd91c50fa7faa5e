image:
  repository: registry.example.com/hoofprint
settings:
  REDIS_ADDR: redis:6379
