# Tensorkeep's images, as docs/reference/kubernetes.md describes them. The targets:
#   runtime   the tensorkeep command, for the built-in models
#   pytorch   also Python, the tensorkeep package and PyTorch (the default)

# Debian 12, or an image made from it.
ARG BASE=debian:12-slim


FROM ${BASE} AS build
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN scripts/setup.sh python3-dev python3-venv
COPY . .
# How many compilers run at once. Empty: one for each core.
ARG JOBS=
# ccache keeps the objects for the wheel's build. Its keys cover the locale, which pip would
# otherwise change.
ENV LANG=C.UTF-8
RUN export CCACHE_BASEDIR=/src CCACHE_NOHASHDIR=1 \
    && cmake --preset release -DTENSORKEEP_BUILD_TESTS=OFF \
    && cmake --build --preset release --target tensorkeep --parallel "${JOBS:-$(nproc)}" \
    && install -D --strip build/release/bin/tensorkeep /out/tensorkeep
# The packages that own the binary's libraries. /lib is a link to /usr/lib, and dpkg knows each file
# by only one of its two names, so the pattern matches both.
RUN ldd /out/tensorkeep >/tmp/ldd \
    && sed -nE 's|.* => (/usr)?(/\S+) .*|*\2|p' /tmp/ldd | xargs dpkg-query --search >/tmp/owners \
    && cut -d: -f1 /tmp/owners | sort -u >/out/packages


FROM build AS wheel
ARG JOBS=
# With the preset's flags, only the bindings are left to compile.
RUN python3 -m venv /tmp/venv \
    && CMAKE_ARGS=-DCMAKE_COMPILE_WARNING_AS_ERROR=ON CMAKE_BUILD_PARALLEL_LEVEL="${JOBS:-$(nproc)}" \
       /tmp/venv/bin/pip wheel --no-deps --wheel-dir /out/wheel .


# Without the binary, so that a change to the source keeps this layer and PyTorch's.
FROM ${BASE} AS libraries
COPY --from=build /out/packages /usr/local/share/tensorkeep/packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs --arg-file=/usr/local/share/tensorkeep/packages \
       apt-get install --yes --no-install-recommends \
    && rm -rf /var/lib/apt/lists/*
CMD ["tensorkeep", "--help"]


FROM libraries AS runtime
COPY --from=build /out/tensorkeep /usr/local/bin/tensorkeep
RUN tensorkeep --version


FROM libraries AS pytorch
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
       ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
# Unbuffered, so that a pod's log keeps up with its script.
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    PYTHONUNBUFFERED=1
# The index decides between PyTorch's CPU and CUDA builds.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ARG TORCH=torch
RUN pip install --no-cache-dir --index-url "${TORCH_INDEX_URL}" "${TORCH}"
COPY --from=wheel /out/wheel /tmp/wheel
# The wheel brings the command. It gets the same path as in the runtime image.
RUN pip install --no-cache-dir "$(echo /tmp/wheel/*.whl)[torch,parquet]" \
    && rm -r /tmp/wheel \
    && ln -s /opt/venv/bin/tensorkeep /usr/local/bin/tensorkeep \
    && tensorkeep --version \
    && python -c "import tensorkeep.torch"
