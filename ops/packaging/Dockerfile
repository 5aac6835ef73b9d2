# Build from the repository's root: docker build -f ops/packaging/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p ironlease

FROM debian:bookworm-slim AS etcd
RUN apt-get update && apt-get install -y --no-install-recommends etcd-server && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["etcd"]

FROM debian:bookworm-slim AS ironlease
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates ipxe && rm -rf /var/lib/apt/lists/* \
    && useradd --system --user-group ironlease && install -d -o ironlease /var/lib/ironlease /var/lib/images
COPY --from=build /src/target/release/ironlease /usr/bin/
USER ironlease
ENV IRONLEASE_DATA_DIR=/var/lib/ironlease
EXPOSE 6385
ENTRYPOINT ["ironlease"]
CMD ["serve"]
