# The image of the node agent. `make image` makes the same with no container engine.
FROM debian:12 AS build
COPY . /src
WORKDIR /src
RUN scripts/install-deps build image && make -j"$(nproc)" BUILD=/build image-root

FROM scratch
COPY --from=build /build/image-root /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/bailey-node"]
