#!/bin/sh
# Rebuilds the demo program. Needs clang 22 and lld on x86-64 Linux.
set -eu
cd "$(dirname "$0")"
${CXX:-clang++-22} -O2 -gline-tables-only -fdebug-info-for-profiling -ffile-compilation-dir=. \
  -fbasic-block-address-map -mllvm -pgo-analysis-map=all \
  -fexperimental-call-graph-section -fstack-size-section -ffunction-sections \
  -fuse-ld=lld -Wl,--build-id parcels.cc -o parcels
