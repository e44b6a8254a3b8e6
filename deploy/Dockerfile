# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/understudy:0.1.0 .

# Any image with Python 3.11 or later, venv and a shell.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY metrics metrics
COPY runtime runtime
COPY controllers controllers
COPY understudy understudy
RUN rm -rf runtime/testing \
    && python -m venv /opt/understudy \
    && /opt/understudy/bin/pip install --no-cache-dir --constraint requirements.lock . \
    && /opt/understudy/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/understudy /opt/understudy
# Python loads a TLS key only from a file. /dev/shm is writable under a read-only root, and is not on disk.
ENV PATH=/opt/understudy/bin:${PATH} TMPDIR=/dev/shm
USER 65532:65532
ENTRYPOINT ["understudy"]
CMD ["run"]
