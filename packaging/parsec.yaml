# Parsec's configuration. ${NAME} is replaced by that environment variable.
# After a change, run: systemctl reload parsec

listen: 127.0.0.1:8000

# Undelivered messages wait in a bolt file in the data directory. To share them
# between servers, name a Redis or Postgres instead.
#dlq: "postgres://parsec:${POSTGRES_PASSWORD}@localhost/parsec"

retry:
  max_attempts: 5
  base_backoff: 1s
  max_backoff: 30s

# With no token here, one is generated into the data directory.
#tokens:
#  - {name: ops, token: "${OPS_TOKEN}", role: management}
#  - {name: shop, token: "${SHOP_TOKEN}", role: publish, sinks: [orders]}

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
