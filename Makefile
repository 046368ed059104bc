PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test weights lint install peers

demo: install
	rm -rf demo
	$(BIN)/pgssd demo -o demo

# Two test processes, each with one thread for torch and BLAS, whose threads would spin waiting for each other.
test: install peers
	MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

TRAIN := OMP_NUM_THREADS=1 $(BIN)/pgssd train --cache runs/cohort --studies 340 --device cpu
weights: runs/shipped/weights.safetensors

runs/first/weights.safetensors: | $(INSTALLED)
	$(TRAIN) -o $(@D) --steps 20000 --faint-lesion-weight 0.72

runs/shipped/weights.safetensors: runs/first/weights.safetensors
	$(TRAIN) -o $(@D) --from $< --steps 1000 --learning-rate 0.0002

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# The tests check what is written and sent against other people's DICOM programs.
# They start their own Orthanc, so the daemon that a new installation starts on every interface is turned off.
PEERS := dicom3tools dcm2niix dcmtk orthanc orthanc-dicomweb iproute2 openssl poppler-utils
peers:
	@PATH="$$PATH:/usr/sbin:/sbin"; \
	for program in dciodvfy dcm2niix storescu Orthanc ip openssl pdftotext; do command -v $$program >/dev/null || missing=1; done; \
	test -e /usr/share/orthanc/plugins/libOrthancDicomWeb.so || missing=1; \
	if [ -n "$$missing" ]; then \
		command -v apt-get >/dev/null || { echo "The tests need $(PEERS). Install them." >&2; exit 1; }; \
		command -v Orthanc >/dev/null || no_daemon=1; \
		$(SUDO) apt-get update && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $(PEERS) || exit 1; \
		if [ -n "$$no_daemon" ] && [ -d /run/systemd/system ]; then $(SUDO) systemctl disable --now orthanc; fi; \
	fi
