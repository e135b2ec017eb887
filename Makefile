# `make release` and `make test` each do all their own set-up.
PYTHON ?= python3
BIN := .venv/bin
GRADE ?= development
SUITE ?= $(if $(filter production,$(GRADE)),full,smoke)
# Named here, because under sudo the default would be root's.
ADVISORIES ?= $(or $(OMNIA_GUEST_ADVISORIES),$(patsubst %/osv-scanner,%,$(wildcard \
	$(or $(OMNIA_GUEST_STATE),$(or $(XDG_STATE_HOME),$(HOME)/.local/state)/omnia-guest)/advisories/osv-scanner)))
# Container nodes need root; the caller's own cache and agent stay out of it.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,scripts/as-root)
CONTAINER ?= $(shell bash -c '. scripts/common.bash; is_debian || echo auto')
BASE_IMAGE ?= debian:13
CHECKED := api builder cli configure core evidence inventory profiles qualify rollout seed
comma := ,
RELEASE_EXTRAS := release$(if $(filter pkcs11:% PKCS11:%,$(KEY)),$(comma)pkcs11)
# Refused here, before sudo or a container engine can log it.
ifneq ($(findstring pin-value,$(KEY)),)
$(error KEY holds a PIN. Take pin-value out, and give the PIN in OMNIA_GUEST_PIN, by pin-source or at the prompt)
endif
# A mirror's address may hold a login, so it stays off the command line.
ifneq ($(value KUBERNETES_MIRROR),)
export OMNIA_GUEST_KUBERNETES_MIRROR := $(value KUBERNETES_MIRROR)
endif
ifneq ($(value IMAGE_MIRROR),)
export OMNIA_GUEST_IMAGE_MIRROR := $(value IMAGE_MIRROR)
endif
RUN = omnia-release run --dist dist --logs build/logs --suite '$(SUITE)' --grade '$(GRADE)' \
	$(if $(TRUST),--trust '$(TRUST)') $(if $(ADVISORIES),--advisories '$(ADVISORIES)') \
	$(if $(WAIVERS),--waivers '$(WAIVERS)') $(if $(POLICY),--policy '$(POLICY)') \
	$(if $(VERSION),--version '$(VERSION)') $(if $(KEY),--key '$(subst ','\'',$(KEY))') \
	$(if $(KUBERNETES),--kubernetes '$(KUBERNETES)') $(if $(ETCD),--etcd '$(ETCD)') \
	$(if $(filter-out 0 no false,$(UPSTREAM)),--upstream) \
	$(if $(ACCELERATOR),--accelerator '$(ACCELERATOR)') $(RELEASE_FLAGS)
# $(call set-up,LISTS,EXTRAS): host packages, then Python's. With no extras named, all of them.
set-up = scripts/install-host-packages $(patsubst %,host-packages/%.txt,base $1) && scripts/make-venv '$(PYTHON)' $2

.PHONY: release test test-all setup host-packages lint format lock clean
.DEFAULT_GOAL := release

release:
ifeq ($(CONTAINER),)
	@$(call set-up,release,$(RELEASE_EXTRAS))
	@scripts/rootless $(BIN)/$(RUN)
else
	@scripts/in-container '$(CONTAINER)' '$(BASE_IMAGE)' $(RUN)
endif

test:
	@$(call set-up,release test)
	$(BIN)/pytest -n auto -m 'not cluster and not rollout and not slow' $(PYTEST_FLAGS)

# Every test, whatever its marks, in hours. Some boot a release, so one is made first.
test-all: release
	@$(call set-up,release test cluster)
	$(AS_ROOT) $(BIN)/pytest -n 2 --dist loadfile --durations=20 $(PYTEST_FLAGS)

# Everything, for all targets.
setup: host-packages
	@$(call set-up)

host-packages:
	@scripts/install-host-packages host-packages/*.txt

lint: .typing
	@$(call set-up,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports --no-logo
	scripts/shell-files | xargs -0 shellcheck

format:
	@$(call set-up)
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

# The checkers need the namespace as a real folder.
.typing: Makefile
	@rm -rf $@ && mkdir -p $@/omnia_guest && touch $@/omnia_guest/__init__.py
	@for folder in $(CHECKED); do ln -s ../../$$folder $@/omnia_guest/$$folder; done

lock:
	@$(call set-up)
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

clean:
	rm -rf .venv .typing build ./*.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

include $(wildcard make/*.mk)
