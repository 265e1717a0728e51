# Parsec's configuration. ${NAME} is replaced by that environment variable.

listen: 127.0.0.1:8000

# Undelivered messages wait in a bolt file in the data directory. To share them
# between servers, name a Redis or Postgres instead.
#dlq: "postgres://parsec:${POSTGRES_PASSWORD}@localhost/parsec"

retry:
  max_attempts: 5
  base_backoff: 1s
  max_backoff: 30s

#sinks:
#  orders:
#    type: webhook
#    url: https://shop.example.com/hooks/orders
#    secret: "${HOOK_SECRET}"
#  email:
#    type: smtp
#    host: mail.example.com
#    port: 587
#    from: shop@example.com
#  ops:
#    type: slack
#    url: "${SLACK_URL}"
