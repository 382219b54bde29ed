# Builds Keelson on a host that is not Debian 12. Untested: the project's build
# machines have no Docker engine.
#
#   docker build --output _out .

FROM --platform=linux/amd64 golang:1.26-bookworm AS build
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/go-build \
    --mount=type=cache,target=/go/pkg/mod \
    make build

FROM scratch
COPY --from=build /src/_out/bin /bin
COPY --from=build /src/_out/share /share
