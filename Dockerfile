# Any image with Go, a shell and CA certificates will do.
ARG GO_IMAGE=golang:1.26
FROM $GO_IMAGE AS build
ARG VERSION=dev
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /parsec ./cmd/parsec \
 && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
COPY --from=build /parsec /usr/bin/parsec
USER 65532:65532
ENV PARSEC_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["parsec"]
CMD ["serve", "--listen", ":8000"]
