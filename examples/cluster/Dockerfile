# From the repository's root:
#
#   docker build -f examples/cluster/Dockerfile -t doppio .
#
# For GPUs, add --build-arg BASE=IMAGE with an Ubuntu image that has the CUDA toolkit, cuDNN and NCCL.
ARG BASE=debian:12
FROM ${BASE}
WORKDIR /opt/doppio

COPY scripts/install_deps.sh scripts/
RUN scripts/install_deps.sh && rm -rf /var/lib/apt/lists/*

COPY CMakeLists.txt CMakePresets.json ./
COPY cmake cmake
COPY include include
COPY proto proto
COPY python python
COPY src src
COPY tools tools
RUN export CCACHE_DISABLE=1 \
 && cmake --preset release -DBUILD_TESTING=OFF \
 && cmake --build build \
 && find build \( -name '*.o' -o -name '*.gch' \) -delete

ENV PATH=/opt/doppio/build/tools:${PATH}
WORKDIR /data
CMD ["caffe", "--help"]
