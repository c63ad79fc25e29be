# From the repository's root: docker build -f deploy/Dockerfile -t gpu-recovery:dev .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
# NVML is reached through cgo. Its header marks its own older calls as deprecated.
ENV CGO_ENABLED=1 CGO_CFLAGS="-O2 -Wno-deprecated-declarations"
RUN go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /gpu-recovery .

# The agent loads the host's NVML, which needs glibc. Every tool that it runs is the host's.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /gpu-recovery /usr/local/bin/
COPY LICENSE /usr/share/doc/gpu-recovery/
USER 65532:65532
ENTRYPOINT ["gpu-recovery"]
