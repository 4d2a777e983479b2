# docker build -t fluss-sql .
# docker run -it --rm fluss-sql demo
FROM rust:1.95-bookworm AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends default-jdk-headless libdigest-sha-perl maven python3-venv
COPY . /src
RUN /src/scripts/dist /dist \
 && mkdir /opt/fluss-sql \
 && tar -xzf /dist/fluss-sql-*.tar.gz -C /opt/fluss-sql --strip-components 1

FROM debian:bookworm-slim
# Java is for `demo` and `local` alone.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates default-jre-headless less procps \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home fluss
COPY --from=build /opt/fluss-sql /opt/fluss-sql
ENV PATH=/opt/fluss-sql/bin:$PATH
USER fluss
WORKDIR /home/fluss
ENTRYPOINT ["fluss-sql"]
