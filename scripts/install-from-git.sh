#!/usr/bin/env bash
# Installs the current commit from its git URL into the empty folder PROJECT, as a dependant would.
#
#   scripts/install-from-git.sh PROJECT
set -euo pipefail
project=$(realpath "${1:?name an empty folder}")
cd "$(dirname "$0")/.."
url="git+file://$PWD#$(git rev-parse HEAD)"
node_types=$(node --print "require('./package-lock.json').packages['node_modules/@types/node'].version")
node --print "JSON.stringify({ allowScripts: require('./package.json').allowScripts })" >"$project/package.json"

# The native packages may be compiled twice, once for the build. Unoptimised, that takes a fraction of the time.
cd "$project"
CFLAGS=-O0 CXXFLAGS=-O0 npm install --allow-git=all "$url" "@types/node@$node_types"
