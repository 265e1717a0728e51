# Parsec with its dead letters in Postgres. docs/install.md shows how to run it.
services:
  parsec:
    build: ../..
    image: ${PARSEC_IMAGE:-parsec}
    command: [serve, --listen, ":8000", --webhook, "orders=${ORDERS_URL:?set it to the URL that receives orders}"]
    environment:
      PARSEC_TOKEN: ${PARSEC_TOKEN:?set it to a long random string}
      PARSEC_DLQ: postgres://postgres@postgres/postgres?sslmode=disable
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    ports: ["127.0.0.1:${PARSEC_PORT:-8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
    # On SIGTERM the server parks the work in hand before it exits.
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  postgres:
