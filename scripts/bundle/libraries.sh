# shellcheck shell=bash disable=SC2034
# The names of the libraries that a bundle takes from the machine on which it runs.

readonly LIBC_LIBRARIES='^(ld-linux.*|lib(c|m|mvec|dl|pthread|rt|resolv|util|anl|nss_.*))\.so'
readonly NVIDIA_LIBRARIES='^lib(cuda|cudnn|cublas|nccl|nvrtc|nvJitLink|nvidia)'
