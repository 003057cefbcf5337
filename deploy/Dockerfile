# From the repository's root: docker build -f deploy/Dockerfile -t marketrank .

# The full image has a compiler, which Faust needs on Arm, where it has no wheel.
FROM python:3.14 AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
# uv heeds pyproject.toml's exclude-newer, so these are the versions that the tests ran on.
RUN uv venv /opt/marketrank \
    && uv pip install --python /opt/marketrank --compile-bytecode ".[avro]"
# The demo and a worker's warm-up compile the kernels. Those for the builder's own CPU would not load on another model.
ENV PATH=/opt/marketrank/bin:$PATH NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/opt/marketrank/kernels
RUN marketrank demo \
    && python -m marketrank.cli.warm_up \
    && chmod -R a+rX /opt/marketrank/kernels \
    && install -m 755 deploy/entrypoint /opt/marketrank/bin/entrypoint

FROM python:3.14-slim
RUN useradd --uid 10001 --user-group --create-home marketrank \
    && install -d -o marketrank -g marketrank /var/lib/marketrank
COPY --from=build /opt/marketrank /opt/marketrank
ENV PATH=/opt/marketrank/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /home/marketrank
EXPOSE 8066
ENTRYPOINT ["/opt/marketrank/bin/entrypoint"]
CMD ["marketrank", "--help"]
