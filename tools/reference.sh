#!/usr/bin/env bash
# Builds the API reference from the comments in the headers.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

need doxygen

export REFERENCE_DIR=${BUILD_DIR:-$root/build/reference}
mkdir -p "$REFERENCE_DIR"
cd "$root"
doxygen docs/Doxyfile
echo "Open $REFERENCE_DIR/html/index.html"
