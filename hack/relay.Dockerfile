# An image with the relay in it, for clusters that forbid exec. From the top of the repository:
#
#   docker build -f hack/relay.Dockerfile -t IMAGE .
#   whdev up --relay-image IMAGE --relay-prebuilt
FROM golang:1.26 AS build
COPY . /src
RUN cd /src && CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /whdev-relay ./cmd/whdev-relay

FROM scratch
COPY --from=build /whdev-relay /whdev-relay
USER 65534
ENTRYPOINT ["/whdev-relay"]
