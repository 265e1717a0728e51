# Stand-ins for the official images, for machines that cannot pull them.
# build-test-images.sh makes the base from Debian's packages.

FROM parsec-test-base AS redis
USER redis
CMD ["redis-server", "--protected-mode", "no", "--save", ""]

FROM parsec-test-base AS valkey
USER valkey
CMD ["valkey-server", "--protected-mode", "no", "--save", ""]

FROM parsec-test-base AS postgres
ENV PGDATA=/var/lib/postgresql/data
RUN install -d -o postgres -m 700 "$PGDATA"
COPY start-postgres.sh /
USER postgres
STOPSIGNAL SIGINT
CMD ["bash", "/start-postgres.sh"]

FROM parsec-test-base AS go
ADD go.tar /usr/local/go
ENV PATH=/usr/local/go/bin:/usr/bin:/bin
