# The MONAI Application Package. See docs/container.md.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

LABEL org.opencontainers.image.title="pgssd" \
      org.opencontainers.image.version="0.1.0" \
      org.opencontainers.image.description="Denoised frames and Patlak Ki maps from dynamic FDG PET. For research use only." \
      org.opencontainers.image.licenses="Apache-2.0"

# The manifests take their paths from these variables.
ENV HOLOSCAN_APPLICATION=/opt/holoscan/app \
    HOLOSCAN_MODEL_PATH=/opt/holoscan/models \
    HOLOSCAN_DOCS=/opt/holoscan/docs \
    HOLOSCAN_WORKDIR=/var/holoscan \
    HOLOSCAN_INPUT_PATH=/var/holoscan/input \
    HOLOSCAN_OUTPUT_PATH=/var/holoscan/output \
    HOLOSCAN_LOGS=/var/holoscan/logs \
    HOLOSCAN_CONFIG_PATH=/var/holoscan/app.yaml \
    HOLOSCAN_APP_MANIFEST_PATH=/etc/holoscan/app.json \
    HOLOSCAN_PKG_MANIFEST_PATH=/etc/holoscan/pkg.json

# CUDA comes with PyPI's torch, and the driver from the host's container runtime.
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && useradd --uid 1000 --user-group --home-dir /tmp holoscan

# The dependencies have a layer of their own, which a change to the source leaves alone.
ARG PIP_OPTIONS=""
COPY pyproject.toml constraints.txt /tmp/source/
WORKDIR /tmp/source
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
      > requirements.txt \
 && pip install --no-cache-dir $PIP_OPTIONS --constraint constraints.txt --requirement requirements.txt

# Holoscan makes its links when Python first starts, which only root can do here.
COPY . /tmp/source/
RUN pip install --no-cache-dir $PIP_OPTIONS --no-deps . \
 && package=$(python -P -c "import pgssd; print(*pgssd.__path__)") \
 && mkdir -p $HOLOSCAN_APPLICATION $HOLOSCAN_DOCS $HOLOSCAN_WORKDIR \
 && mv $package $HOLOSCAN_APPLICATION/ && ln -s $HOLOSCAN_APPLICATION/pgssd $package \
 && cp app/__main__.py $HOLOSCAN_APPLICATION/ \
 && cp -r README.md LICENSE CHANGELOG.md docs $HOLOSCAN_DOCS/ \
 && cp app.yaml $HOLOSCAN_CONFIG_PATH \
 && python -P -m pgssd.app.container.manifests \
 && chmod -R a+rX /opt/holoscan $HOLOSCAN_WORKDIR \
 && install -d -o holoscan -g holoscan $HOLOSCAN_INPUT_PATH $HOLOSCAN_OUTPUT_PATH $HOLOSCAN_LOGS \
 && install -d -o holoscan -g holoscan -m 700 $HOLOSCAN_WORKDIR/spool \
 && rm -rf /tmp/source

# MONAI needs a user's name and CuPy a home to write to, even for a --user that the image does not know.
ENV USER=holoscan HOME=/tmp
WORKDIR $HOLOSCAN_WORKDIR
USER 1000:1000
ENTRYPOINT ["python", "-P", "-m", "pgssd.app.container.entrypoint"]
