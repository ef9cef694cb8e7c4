# Builds the demo program, and with PROFILE or LAYOUT a faster one. See docs/faster-program.md.
#
#   make                  the plain build, ready to be recorded
#   make PROBES=1         with pseudo probes; give it to the builds that follow too
#   make PROFILE=FILE     with a sample profile from `postlink profgen`
#   make LAYOUT=FOLDER    with the clusters.txt and order.txt that `postlink layout` wrote there

CXX = clang++-22
CXXFLAGS = -O2
# None of these slows the program down. Keep them the same in every build.
override CXXFLAGS += -ffunction-sections -fbasic-block-address-map -funique-internal-linkage-names \
  -gline-tables-only -fdebug-info-for-profiling
override LDFLAGS += -fuse-ld=lld -Wl,--build-id

ifdef PROBES
override CXXFLAGS += -fpseudo-probe-for-profiling -g -ffile-prefix-map=$(CURDIR)/=
endif
ifdef PROFILE
override CXXFLAGS += -fprofile-sample-use=$(PROFILE)
endif
ifdef LAYOUT
override CXXFLAGS += -fbasic-block-sections=list=$(LAYOUT)/clusters.txt
override LDFLAGS += -Wl,--symbol-ordering-file=$(LAYOUT)/order.txt
endif

# Each kind of build has its own folder, since make does not notice a change of flags.
OUT = out/$(if $(PROFILE),profiled,$(if $(PROBES),probes,plain))$(if $(LAYOUT),-laid-out)

$(OUT)/parcels: $(OUT)/parcels.o $(LAYOUT:%=%/order.txt)
	$(CXX) $(LDFLAGS) $(filter %.o,$^) -o $@

$(OUT)/%.o: %.cc $(PROFILE) $(LAYOUT:%=%/clusters.txt)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -c $< -o $@
