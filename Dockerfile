# `docker build .` gives the product; `--target demo` adds Redis and the demo's shop.

FROM python:3.14-slim AS base
RUN useradd --uid 10001 --user-group --no-create-home hoofprint \
    && install --directory --owner hoofprint --group hoofprint /data
ENV PATH=/opt/hoofprint/bin:$PATH \
    LD_LIBRARY_PATH=/opt/hoofprint/sqlite \
    PYTHONUNBUFFERED=1 \
    SERVER_HOST=0.0.0.0 \
    STORE_DB_PATH=/data/history.db
WORKDIR /data
EXPOSE 8080 8081
ENTRYPOINT ["hoofprint"]

FROM base AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/hoofprint
RUN pip --python /opt/hoofprint/bin/python install '.[clickhouse,mcp,notify,postgres,replay]'
# Debian's SQLite can lose a commit when two checkpoints race, which 3.51.3 mends.
RUN pip install --target .installer py-rattler
RUN env PYTHONPATH=.installer python scripts/conda_create.py .sqlite 'libsqlite>=3.51.3,<4'
RUN install -D .sqlite/lib/libsqlite3.so.0 /opt/hoofprint/sqlite/libsqlite3.so.0

FROM build AS demo
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -r /var/lib/apt/lists
RUN pip --python /opt/hoofprint/bin/python install '.[demo]'
WORKDIR /data
USER 10001:10001
CMD ["demo"]

FROM base
COPY --from=build /opt/hoofprint /opt/hoofprint
VOLUME /data
USER 10001:10001
CMD ["run"]
