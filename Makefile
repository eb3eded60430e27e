PREFIX ?= /usr
DESTDIR ?=
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILD ?= $(TARGET)/release
ROOT = $(DESTDIR)$(PREFIX)
PACKAGES ?= $(TARGET)/packages
REVISION ?= 1
MAINTAINER ?= gpuwarden <root@localhost>
THREADS ?= 6
ROUNDS ?= 1

PROGRAMS := gpuwarden gpuwarden-healthcheck gpuwarden-prolog gpuwarden-epilog
PLUGIN := libspank_gpuwarden.so
SOURCES := Cargo.toml Cargo.lock $(shell find policy host bench checks fleet setup spank-plugin prolog epilog healthcheck packaging/assets -type f)

# The private cluster makes namespaces, which takes root. Nothing is compiled as root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
RUNNER := --config 'target."cfg(unix)".runner=["sudo", "--preserve-env=GPUWARDEN_BUILD,GPUWARDEN_SYSTEM"]'
AS_ROOT := $(if $(SUDO),$(RUNNER))

.PHONY: all deps assets install install-built install-tools install-programs install-plugin uninstall deb rpm
.PHONY: test test-build test-scenarios test-vm guest hardware-test test-slurm slurm-tree demo playground bench bench-hooks bench-checks bench-judge bench-report bench-sweep

all:
	@packaging/install-deps build
	$(CARGO) build --locked --release
	@touch "$(TARGET)/release/gpuwarden"
	@$(MAKE) --no-print-directory assets BUILD="$(TARGET)/release"

# So that `sudo make install` after `make` runs no cargo.
$(TARGET)/release/gpuwarden: $(SOURCES)
	@$(MAKE) --no-print-directory all

deps:
	@packaging/install-deps build cluster bmc headers monitoring browser deb rpm package-checks tree guest lint

# The man pages, shell completions and licence notices.
assets: $(BUILD)/share
$(BUILD)/share: $(BUILD)/gpuwarden-assets
	rm -rf "$@" "$@.new"
	"$<" "$@.new"
	gzip -9n "$@.new"/man/*/*
	mv "$@.new" "$@"

# $(call put,MODE,FILE,PATH): a job may start at any moment, so a file is replaced in one step.
put = install -D $(STRIP) -m $(1) "$(2)" "$(ROOT)/$(3).new" && mv -f "$(ROOT)/$(3).new" "$(ROOT)/$(3)"

install: $(TARGET)/release/gpuwarden
	@$(MAKE) --no-print-directory install-built

install-built: install-tools install-plugin

install-plugin:
	$(call put,644,$(BUILD)/$(PLUGIN),lib/gpuwarden/spank_gpuwarden.so)

install-programs:
	for name in $(PROGRAMS); do $(call put,755,$(BUILD)/$$name,bin/$$name) || exit; done
	install -D -m 644 -t "$(ROOT)/share/gpuwarden" packaging/share/*
	chmod 755 "$(ROOT)"/share/gpuwarden/notify-*

install-tools: install-programs assets
	install -D -m 755 -t "$(ROOT)/lib/gpuwarden" packaging/before-removal
	install -D -m 644 -t "$(ROOT)/lib/systemd/system" packaging/systemd/*
	sed -i 's|@PREFIX@|$(PREFIX)|' "$(ROOT)/lib/systemd/system/gpuwarden-sweep.service"
	install -D -m 644 -t "$(ROOT)/share/doc/gpuwarden" docs/*.*
	for file in $$(find "$(BUILD)/share" -type f -printf '%P\n'); do \
	    install -D -m 644 "$(BUILD)/share/$$file" "$(ROOT)/share/$$file" || exit; \
	done

uninstall:
	$(if $(DESTDIR),,$(if $(wildcard $(ROOT)/lib/gpuwarden/before-removal),"$(ROOT)/lib/gpuwarden/before-removal" tools))
	rm -rf $(PROGRAMS:%="$(ROOT)/bin/%") "$(ROOT)/lib/gpuwarden" "$(ROOT)/share/gpuwarden" "$(ROOT)/share/doc/gpuwarden"
	rm -f "$(ROOT)"/lib/systemd/system/gpuwarden-sweep.* "$(ROOT)"/share/man/man8/gpuwarden*.8.gz \
	    "$(ROOT)/share/bash-completion/completions/gpuwarden" "$(ROOT)/share/zsh/site-functions/_gpuwarden" \
	    "$(ROOT)/share/fish/vendor_completions.d/gpuwarden.fish"

# A BUILD that the caller names is packaged as it is.
deb rpm: $(if $(filter file,$(origin BUILD)),all)
	@packaging/install-deps $@
	@packaging/package $@ "$(BUILD)" "$(PACKAGES)" "$(REVISION)" "$(MAINTAINER)"

# With a test among its targets, this build has the features of `cargo test`, so nothing is compiled twice.
test-build:
	@packaging/install-deps build cluster bmc headers monitoring browser deb rpm package-checks
	$(CARGO) build --locked --workspace --lib --bins --test scenarios
	@$(MAKE) --no-print-directory assets BUILD="$(TARGET)/debug"

# $(call repeat,COMMAND) runs it ROUNDS times, or until it fails.
repeat = for round in $$(seq $(ROUNDS)); do $(1) || exit; done

SCENARIOS = GPUWARDEN_BUILD="$(TARGET)/debug" $(CARGO) $(AS_ROOT) test --locked --workspace --test scenarios -- --test-threads=$(THREADS)

# layout has no ignored test. It is named so that cargo builds the dependencies as before, and not again.
test: test-build
	$(CARGO) test --locked --workspace
ifneq ($(wildcard ../shared/corpus),)
	$(CARGO) test --locked --workspace --test corpus --test layout -- --ignored
	$(SCENARIOS) --ignored recordings::
else
	@echo "Not run: the tests on real nccl-tests logs and on recordings of real GPUs, which need ../shared/corpus"
endif
	$(SCENARIOS)

test-scenarios: test-build
	$(call repeat,$(SCENARIOS) $(ONLY))

# The scenarios on the system in the folder TREE. SUITE names a Debian release to install there first.
TREE ?= $(if $(SUITE),/var/tmp/gpuwarden-$(SUITE))

slurm-tree:
ifdef SUITE
	@packaging/install-deps tree
	@$(SUDO) packaging/slurm-tree "$(SUITE)" "$(TREE)"
endif
	@test -n "$(TREE)" -a -e "$(TREE)/usr/include/slurm/spank.h" || { \
	    echo "Set SUITE to a Debian release, or TREE to a system's folder with usr/include/slurm/spank.h" >&2; exit 1; }

ANY_SLURM := simulator crash hardware hardware_suite training network dashboard

test-slurm: export SLURM_INCLUDE_DIR = $(abspath $(TREE))/usr/include
test-slurm: export GPUWARDEN_SYSTEM = $(abspath $(TREE))
test-slurm: slurm-tree
	@$(MAKE) --no-print-directory test-build
	@echo "Not run: the scenarios that do not depend on Slurm's release ($(ANY_SLURM))"
	$(call repeat,$(SCENARIOS) $(ANY_SLURM:%=--skip %::) $(ONLY))

# The guest's disk, which is made again only when its inputs change.
GUEST ?= /var/tmp/gpuwarden-guest

guest:
	@packaging/install-deps tree guest
	@$(SUDO) tests/vm/make-image "$(GUEST)"

GUEST_TESTS = GPUWARDEN_BUILD="$(TARGET)/debug" GPUWARDEN_GUEST="$(abspath $(GUEST))" \
	$(CARGO) test --locked --workspace --test vm -- --test-threads=1

test-vm: guest test-build
	$(call repeat,$(GUEST_TESTS) $(ONLY))

# `make test` gives each parser a short, fixed series. This gives each of them SECONDS of new inputs.
.PHONY: fuzz
fuzz:
	@packaging/install-deps build
	FUZZ_SECONDS=$(or $(SECONDS),30) FUZZ_SEED=$(or $(SEED),$$(date +%s)) \
		$(CARGO) test --locked --workspace --test fuzz -- --show-output

demo playground:
	@packaging/install-deps build cluster
	$(CARGO) build --locked --workspace
	@$(SUDO) env GPUWARDEN_BUILD="$(TARGET)/debug" "$(TARGET)/debug/$@"

# A folder to copy to any machine with a GPU, and a C library no older than this one's.
hardware-test: all
	$(CARGO) build --locked --release -p gpuwarden-tests --bin hardware-test
	install -D -t "$(TARGET)/hardware-test" "$(TARGET)/release/gpuwarden" "$(TARGET)/release/hardware-test"
	@echo "Copy $(TARGET)/hardware-test to the machine, and run ./hardware-test in it."

bench: bench-hooks bench-checks bench-fleet bench-judge bench-sweep bench-stragglers bench-report bench-trace

bench-hooks: all
	@packaging/install-deps cluster
	$(CARGO) build --locked --release -p gpuwarden-tests -p gpuwarden-sim-nvml -p gpuwarden-sim-cuda
	@$(SUDO) env GPUWARDEN_BUILD="$(TARGET)/release" "$(TARGET)/release/hook-bench"

# NHC=/path/to/a/checkout times LBNL NHC beside ours.
bench-checks: all
	@packaging/install-deps cluster
	$(CARGO) build --locked --release -p gpuwarden-tests -p gpuwarden-sim-nvml -p gpuwarden-sim-cuda
	@$(SUDO) env GPUWARDEN_BUILD="$(TARGET)/release" NHC="$(abspath $(NHC))" "$(TARGET)/release/check-bench"

.PHONY: bench-fleet
bench-fleet: all
	@packaging/install-deps cluster monitoring
	$(CARGO) build --locked --release -p gpuwarden-tests -p gpuwarden-sim-nvml -p gpuwarden-sim-cuda
	@$(SUDO) env GPUWARDEN_BUILD="$(TARGET)/release" "$(TARGET)/release/fleet-bench"

bench-report:
	$(CARGO) bench --locked -p gpuwarden --bench report

bench-judge:
	$(CARGO) bench --locked -p gpuwarden --bench judge

bench-sweep:
	$(CARGO) bench --locked -p gpuwarden-fleet --bench sweep

.PHONY: bench-stragglers
bench-stragglers:
	$(CARGO) bench --locked -p gpuwarden-fleet --bench stragglers

# A fault trace in the format of InfiniteHBD-Trace, and the number of servers that it covers.
TRACE ?= $(wildcard ../shared/corpus/traces/infinitehbd.json)
TRACE_NODES ?= 400

.PHONY: bench-trace
bench-trace:
	$(CARGO) bench --locked -p gpuwarden-policy --bench trace -- $(if $(TRACE),"$(abspath $(TRACE))" $(TRACE_NODES))
