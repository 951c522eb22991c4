FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /built/bin/quotabench /usr/local/bin/quotabench
USER 65534
WORKDIR /tmp
ENTRYPOINT ["quotabench"]
