#!/bin/sh
# Rebuilds the demo program and its recording. Needs postlink, clang 22 and lld on x86-64 Linux.
set -eu
cd "$(dirname "$0")"
${CXX:-clang++-22} -O2 -gline-tables-only -fdebug-info-for-profiling -ffile-compilation-dir=. \
  -fbasic-block-address-map -mllvm -pgo-analysis-map=all \
  -fexperimental-call-graph-section -fstack-size-section -ffunction-sections \
  -fuse-ld=lld -Wl,--build-id parcels.cc -o parcels

# Recorded in a scratch folder, since a recording holds the paths of what ran.
scratch=$(mktemp -d /tmp/demo.XXXX)
cp parcels "$scratch"
postlink record -o parcels.data -- "$scratch/parcels" 4000000
rm -r "$scratch"
