# Builds the demo program, and with PROFILE or LAYOUT a faster one. See docs/faster-program.md.
cmake_minimum_required(VERSION 3.13)
project(parcels CXX)

set(PROFILE "" CACHE FILEPATH "A sample profile from `postlink profgen`")
set(LAYOUT "" CACHE PATH "The folder where `postlink layout` wrote clusters.txt and order.txt")

set(sources parcels.cc)
add_executable(parcels ${sources})

# None of these slows the program down. Keep them the same in every build.
target_compile_options(parcels PRIVATE
  -ffunction-sections -fbasic-block-address-map -funique-internal-linkage-names
  -g -fpseudo-probe-for-profiling "-ffile-prefix-map=${CMAKE_SOURCE_DIR}/=")
target_link_options(parcels PRIVATE -fuse-ld=lld LINKER:--build-id)

if(PROFILE)
  target_compile_options(parcels PRIVATE "-fprofile-sample-use=${PROFILE}")
  set_property(SOURCE ${sources} APPEND PROPERTY OBJECT_DEPENDS "${PROFILE}")
endif()
if(LAYOUT)
  target_compile_options(parcels PRIVATE "-fbasic-block-sections=list=${LAYOUT}/clusters.txt")
  target_link_options(parcels PRIVATE "LINKER:--symbol-ordering-file=${LAYOUT}/order.txt")
  set_property(SOURCE ${sources} APPEND PROPERTY OBJECT_DEPENDS "${LAYOUT}/clusters.txt")
  set_property(TARGET parcels APPEND PROPERTY LINK_DEPENDS "${LAYOUT}/order.txt")
endif()
